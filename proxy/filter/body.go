package filter

import (
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/hearth/hearth/internal/net/httpio"
)

// BufferBody reads the request's body until it ends or has more than limit bytes, and returns at most limit bytes, which
// must not be changed. They stay in the body, for later filters and the host. Memory follows what has arrived.
//
// If the body is whole, the request's Trailer is complete. After an error the exchange is over: the hook should return,
// and what it returns is dropped unless the error came from a body that a filter has put in place.
func (x *Exchange) BufferBody(limit int64) (body []byte, whole bool, err error) {
	if x.Request.Body == http.NoBody {
		return nil, true, nil
	}
	b, ok := x.Request.Body.(*bufferedBody)
	if !ok {
		b = &bufferedBody{rest: x.Request.Body}
		x.Request.Body = b
	}
	for b.end == nil && int64(len(b.data)) <= limit {
		b.fill(x.Request.ContentLength)
	}
	switch {
	case int64(len(b.data)) > limit:
		return b.data[:limit:limit], false, nil
	case b.end != io.EOF: //nolint:errorlint // only the bare one ends a body
		return nil, false, b.end
	}
	return slices.Clip(b.data), true, nil
}

// bufferedBody is a body whose start has been read ahead.
type bufferedBody struct {
	data []byte
	end  error // what follows data, if it is not more of rest
	rest io.ReadCloser
}

func (b *bufferedBody) fill(length int64) {
	if len(b.data) == cap(b.data) {
		room := int64(max(len(b.data), 2<<10))
		if left := length - int64(len(b.data)); left >= 0 {
			room = min(room, left+1) // the spare byte lets the read go on to the end
		}
		b.data = slices.Grow(b.data, int(room))
	}
	var n int
	n, b.end = b.rest.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
}

func (b *bufferedBody) Read(p []byte) (int, error) {
	if len(b.data) == 0 && b.end == nil {
		b.data = nil
		return b.rest.Read(p)
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	if len(b.data) > 0 {
		return n, nil
	}
	return n, b.end
}

func (b *bufferedBody) Close() error { return b.rest.Close() }

func (b *bufferedBody) Ready() bool { return len(b.data) > 0 || b.end != nil || httpio.Ready(b.rest) }

func (b *bufferedBody) Wait() {
	if len(b.data) == 0 && b.end == nil {
		httpio.Wait(b.rest)
	}
}

// BodyFailure returns what a hook answers when it could not read the request's body.
func BodyFailure(err error) *Reply {
	if reply, ok := errors.AsType[*Reply](err); ok {
		return reply
	}
	return &Reply{Status: http.StatusBadRequest, Details: "request_body_failed"}
}
