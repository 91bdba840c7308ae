package http1

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"syscall"
)

// Cause is [context.Cause], but never io.EOF, with which half a body would pass for the whole.
func Cause(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != io.EOF { //nolint:errorlint // only the bare one ends a body
		return cause
	}
	return ctx.Err()
}

func (x *exchange) Read(p []byte) (n int, err error) {
	switch {
	case x.end != nil:
		return 0, x.end
	case x.finished.Load():
		return 0, http.ErrBodyReadAfterClose
	case x.left > 0:
		n, x.end = x.readSized(p)
	case x.unframed:
		n, x.end = x.readUnframed(p)
	default:
		n, x.end = x.body.Read(p)
	}
	if x.end == io.EOF { //nolint:errorlint // readers return io.EOF itself
		x.finish(!x.surplus)
	} else if x.end != nil {
		x.end = cmp.Or(Cause(x.ctx), x.end)
		x.finish(false)
	}
	return n, x.end
}

// readSized asks the socket for more than the body has left. net/http's reader stops at the declared length, so that what
// a server sends beyond it would stay in the socket, for the next request to find.
func (x *exchange) readSized(p []byte) (int, error) {
	from := x.conn.reader
	if int64(len(p)) == x.left && len(p) >= from.Size() { // such a read passes the buffer, and has no room for more
		p = p[:len(p)-1]
	}
	n, err := from.Read(p)
	if int64(n) >= x.left {
		x.surplus, n, err = int64(n) > x.left, int(x.left), io.EOF
	} else if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	x.left -= int64(n)
	return n, err
}

// readUnframed tells a reset from a close. The kernel reports a reset once, and if that is to the upload, reads just end.
func (x *exchange) readUnframed(p []byte) (int, error) {
	n, err := x.body.Read(p)
	if err == io.EOF && x.upload.endsSoon() && errors.Is(x.conn.out.err, syscall.ECONNRESET) {
		err = x.conn.out.err
	}
	return n, err
}

// Close closes the connection if the body has not been read to its end. It may interrupt Read.
func (x *exchange) Close() error {
	x.finish(false)
	return nil
}
