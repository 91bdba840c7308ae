package decompressor

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/hearth/hearth/proxy/filter"
)

// A request whose body fails so gets these replies. A response is cut.
var (
	malformed = &filter.Reply{Status: http.StatusBadRequest, Body: "the body cannot be decompressed", Details: "decompression_failed"}
	excessive = &filter.Reply{Status: http.StatusRequestEntityTooLarge, Body: "the body inflates too much", Details: "decompression_ratio_exceeded"}
)

// source is a compressed body.
type source struct {
	from  io.ReadCloser
	total *atomic.Uint64
	size  int64
	err   error
}

func (s *source) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.from.Read(p)
		s.size += int64(n)
		s.total.Add(uint64(n))
	}
	return n, s.err
}

// inflated is a body that is decoded as it is read.
type inflated struct {
	library *library
	source  source
	total   *atomic.Uint64
	ended   func(compressed, uncompressed int64)

	decoder io.Reader // nil until the first read, since making one may block
	size    int64
	err     error
}

func (b *inflated) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	if b.decoder == nil {
		b.decoder, err = b.library.open(&b.source)
	}
	if err == nil {
		n, err = b.decoder.Read(p)
	}
	b.size += int64(n)
	b.total.Add(uint64(n))
	switch {
	case b.size > b.library.ratio*b.source.size:
		n, b.err = 0, excessive
	case err == nil:
	case b.source.err != nil && b.source.err != io.EOF: //nolint:errorlint // only the bare one ends a body
		b.err = b.source.err
	case err != io.EOF || b.source.err == nil: //nolint:errorlint // only the bare one ends a body
		b.err = malformed
	default:
		b.err = io.EOF
		b.ended(b.source.size, b.size)
	}
	return n, b.err
}

func (b *inflated) Close() error { return b.source.from.Close() }
