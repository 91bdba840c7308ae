package hcm

import (
	"context"
	"net/http"
)

// sharedContext serves one plain HTTP/1 request after another, until one cancels it. Deriving a context for each from
// net/http's, and watching it, would take a twentieth of the request's time.
type sharedContext struct {
	attended context.Context // ends, as net/http's contexts do, when a read or write shows that the client has gone
	gone     context.CancelFunc

	// The request under way owns the rest.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (s *sharedContext) get() (context.Context, context.CancelCauseFunc) {
	if s.ctx == nil || s.ctx.Err() != nil {
		s.ctx, s.cancel = context.WithCancelCause(s.attended)
	}
	return s.ctx, s.cancel
}

// openContext gives the exchange its context, which the router can cancel.
func (x *exchange) openContext(r *http.Request) {
	switch {
	case x.http1 && r.ContentLength != 0:
		x.outliveInterruption(r.Context())
	case x.http1:
		x.ctx, x.cancel = x.conn.shared.get()
		x.borrowed = true
	default:
		x.ctx, x.cancel = context.WithCancelCause(r.Context())
	}
}

// outliveInterruption gives the exchange a context that ends with net/http's, unless that ended because a read
// was interrupted. net/http takes that for the client's going, but the response may still be on its way.
func (x *exchange) outliveInterruption(given context.Context) {
	x.ctx, x.cancel = context.WithCancelCause(context.WithoutCancel(given))
	x.unwatch = context.AfterFunc(given, func() {
		if x.body.interrupted.Load() {
			context.AfterFunc(x.conn.ctx, func() { x.cancel(nil) }) // the connection ends with this request
		} else {
			x.cancel(nil)
		}
	})
}

func (x *exchange) closeContext() {
	if x.unwatch != nil {
		x.unwatch()
	}
	if !x.borrowed {
		x.cancel(nil)
	}
}
