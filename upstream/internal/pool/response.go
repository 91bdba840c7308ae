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
	finished atomic.Bool   // the slot is given back
	over     atomic.Bool   // the caller has met the end of the body, or closed it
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

// Abandon frees what a response's body holds, after the request's context has ended. Reading and closing still work.
func Abandon(body io.ReadCloser) {
	if x, ok := body.(*exchange); ok {
		x.finish()
	}
}

// finish gives back the slot, once.
func (x *exchange) finish() {
	if x.finished.Swap(true) {
		return
	}
	x.pool.release(x.conn, x.conn.condition())
	if x.cancel != nil {
		x.cancel()
	}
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
		x.over.Store(true)
		if x.conn.h2 && !x.hasBody() {
			x.body.Close() // waits until net/http has freed the stream too; with an upload that could block
		}
		x.finish()
	default:
		err = x.blame(x.conn, err)
		x.end = err
		x.over.Store(true)
		x.finish()
	}
	return n, err
}

func (x *exchange) Close() error {
	x.closing.Store(true)
	err := x.body.Close()
	x.finish()
	if !x.over.Swap(true) && !x.bodiless {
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
