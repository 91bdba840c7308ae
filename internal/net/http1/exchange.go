package http1

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

var errCanceled = fmt.Errorf("the request's Cancel channel was closed: %w", context.Canceled)

// exchange is one request. Afterwards it is the body of the response.
type exchange struct {
	conn   *Conn
	ctx    context.Context
	stop   func() bool // ends the watch on ctx, and reports whether that was in time; nil if ctx cannot end
	upload *upload
	fault  error // the request's own, which kept it from being written; set before the upload is done

	body     io.Reader // net/http's
	left     int64     // bytes of a body of known length; otherwise negative
	surplus  bool      // more than those came
	unframed bool      // only the end of the connection ends the body
	end      error     // what Read has ended with
	reusable bool      // neither side has asked to close
	answered atomic.Bool
	finished atomic.Bool
}

func (x *exchange) run(req *http.Request) (*http.Response, error) {
	x.watchCancellation(req)
	x.send(req)
	resp, err := x.receive(req)
	if err != nil {
		return nil, x.fail(err)
	}
	x.answered.Store(true)
	x.reusable = !resp.Close && !req.Close && resp.StatusCode >= http.StatusOK
	x.upload.decide(x.reusable)
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols && switches(resp.Header):
		x.stopWatching()
		resp.Body = upgraded{x.conn.reader, x.conn.socket, x.conn}
	case resp.Body == http.NoBody:
		x.finish(true)
	default:
		x.left, x.unframed = resp.ContentLength, resp.ContentLength < 0 && len(resp.TransferEncoding) == 0
		x.body, resp.Body = resp.Body, x
	}
	return resp, nil
}

// fail ends an exchange that has no response, and returns the first thing that went wrong.
func (x *exchange) fail(read error) error {
	cause, wasCut := Cause(x.ctx), x.conn.state.Load() == closed
	x.upload.decide(false)
	x.finish(false)
	if x.upload != nil {
		<-x.upload.done
	}
	if wasCut {
		return cmp.Or(cause, x.fault, x.conn.out.err, read)
	}
	return cmp.Or(cause, read)
}

func (x *exchange) watchCancellation(req *http.Request) {
	x.ctx = req.Context()
	if cancel := req.Cancel; cancel != nil { //nolint:staticcheck // deprecated, but still set
		x.watchChannel(cancel)
	} else if x.ctx.Done() != nil {
		x.stop = context.AfterFunc(x.ctx, x.conn.cut)
	}
}

func (x *exchange) watchChannel(cancel <-chan struct{}) {
	ctx, end := context.WithCancelCause(x.ctx)
	stop := context.AfterFunc(ctx, x.conn.cut)
	x.ctx, x.stop = ctx, func() bool {
		defer end(nil)
		return stop()
	}
	go func() {
		select {
		case <-cancel:
			end(errCanceled)
		case <-ctx.Done():
		}
	}()
}

func (x *exchange) stopWatching() bool { return x.stop == nil || x.stop() }

// finish makes the connection idle or closes it, once.
func (x *exchange) finish(complete bool) {
	if x.finished.Swap(true) {
		return
	}
	c := x.conn
	reuse := x.stopWatching() && complete && x.reusable &&
		c.reader.Buffered() == 0 && !c.in.failed && // bytes beyond the response would be taken for the next one
		x.upload.endsSoon() && c.out.err == nil
	if reuse && c.state.CompareAndSwap(busy, idle) {
		go c.watch()
	} else {
		c.cut()
	}
}

func switches(h http.Header) bool {
	return h.Get("Upgrade") != "" && httpguts.HeaderValuesContainsToken(h["Connection"], "Upgrade")
}

// upgraded is the connection after a switch of protocols, with what was read beyond the response's head.
type upgraded struct {
	io.Reader
	io.Writer
	io.Closer
}
