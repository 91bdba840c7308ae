package router

import (
	"context"
	"net/http"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/proxy/filter"
)

// runRequestHooks returns the reply that ends the request, or nil if the router is to have it.
func (x *Exchange) runRequestHooks() (reply *filter.Reply) {
	reply = x.barred()
	if reply != nil || len(x.steps) == 0 {
		x.steps = nil
		return reply
	}
	if p := guard.Run(func() { reply = x.runSteps() }); p != nil {
		reply = x.panicked(x.steps[x.step].Name, p)
	}
	x.step = len(x.steps)
	return reply
}

func (x *Exchange) runSteps() (reply *filter.Reply) {
	x.control = true // a filter may add some
	for ; x.step < len(x.steps); x.step++ {
		hook := x.steps[x.step].Request
		if hook == nil {
			continue
		}
		route := x.route
		reply = hook(&x.Exchange)
		switch {
		case x.ctx.Err() != nil:
			if reply != nil && reply.Response != nil && reply.Response.Body != nil {
				reply.Response.Body.Close()
			}
			return x.explain(context.Cause(x.ctx))
		case reply == nil && x.route != route:
			reply = x.barred()
		}
		if reply != nil {
			return reply
		}
	}
	return nil
}

// runResponseHooks returns a reply if one of them panics. Those that follow it do not run.
func (x *Exchange) runResponseHooks(resp *http.Response) *filter.Reply {
	for i := len(x.steps) - 1; i >= 0; i-- {
		if s := &x.steps[i]; s.Response != nil {
			if p := guard.Run(func() { s.Response(&x.Exchange, resp) }); p != nil {
				return x.panicked(s.Name, p)
			}
			x.Status, x.Response = resp.StatusCode, resp.Header
		}
	}
	return nil
}

func (x *Exchange) runEndHooks() {
	for i := len(x.steps) - 1; i >= 0; i-- {
		if s := &x.steps[i]; s.End != nil {
			if p := guard.Run(func() { s.End(&x.Exchange) }); p != nil {
				_ = x.panicked(s.Name, p)
			}
		}
	}
}

// panicked logs a filter's panic, and returns what the client gets. It suits any goroutine.
func (x *Exchange) panicked(name string, p *guard.PanicError) *filter.Reply {
	if p.Cause == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		return filterReset
	}
	p.Log(x.rt.fc.Logger.With("filter", name), "an HTTP filter panicked")
	return filterPanicked
}
