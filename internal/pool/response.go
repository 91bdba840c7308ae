package pool

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// response is the part of an exchange that outlives RoundTrip. It holds the connection's slot until the body ends.
type response struct {
	body     io.ReadCloser // net/http's
	finished atomic.Bool
	closing  atomic.Bool
	bodiless bool  // closing it unread loses nothing
	end      error // what Read has ended with; owned by the reader
}

// adopt takes over the response's body.
func (x *exchange) adopt(resp *http.Response) {
	x.body, x.bodiless = resp.Body, resp.ContentLength == 0 || x.out.Method == http.MethodHead
	if stream, ok := resp.Body.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		u := &upgraded{exchange: x, Writer: stream, stop: func() bool { return false }}
		if ctx := x.out.Context(); x.cancel != nil {
			u.stop = context.AfterFunc(ctx, func() {
				if errors.Is(x.contextError(), ErrStreamTimeout) {
					x.conn.Close()
				}
			})
		}
		resp.Body = u
	} else if resp.Body == http.NoBody {
		x.finish()
	} else {
		resp.Body = x
	}
}

// finish gives back the slot, and reports whether this call did it.
func (x *exchange) finish() bool {
	if x.finished.Swap(true) {
		return false
	}
	x.pool.release(x.conn, x.conn.condition())
	if x.cancel != nil {
		x.cancel()
	}
	return true
}

func (x *exchange) Read(b []byte) (int, error) {
	if x.end != nil {
		return 0, x.end
	}
	n, err := x.body.Read(b)
	switch {
	case err == nil || x.closing.Load():
	case err == io.EOF: //nolint:errorlint // readers return io.EOF itself
		x.end = err
		if x.conn.h2 && !x.hasBody() {
			x.body.Close() // waits until net/http has freed the stream too; with an upload that could block
		}
		x.finish()
	default:
		err = x.blame(x.conn, err)
		x.end = err
		x.finish()
	}
	return n, err
}

func (x *exchange) Close() error {
	x.closing.Store(true)
	err := x.body.Close()
	if x.finish() && !x.bodiless {
		x.pool.cfg.Stats[RqTxReset].Add(1)
	}
	return err
}

// upgraded is the body of a 101 response: the connection itself, which counts against the limits until it is closed.
type upgraded struct {
	exchange *exchange
	io.Writer
	stop func() bool // ends the watch for max_stream_duration
}

func (u *upgraded) Read(b []byte) (int, error) { return u.exchange.body.Read(b) }

func (u *upgraded) CloseWrite() error { return u.exchange.conn.CloseWrite() }

func (u *upgraded) Close() error {
	u.stop()
	u.exchange.finish()
	return u.exchange.body.Close()
}
