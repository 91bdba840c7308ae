package router

import (
	"context"
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/hearth/hearth/proxy/filter"
)

// runRequestHooks returns the reply that ends the request, or nil if the router is to have it.
func (x *Exchange) runRequestHooks() (reply *filter.Reply) {
	reply = x.barred()
	if reply != nil || len(x.steps) == 0 {
		x.steps = nil
		return reply
	}
	defer func() {
		if v := recover(); v != nil {
			reply = x.panicked(x.steps[x.step].Name, v)
		}
		x.step = len(x.steps)
	}()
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
func (x *Exchange) runResponseHooks(resp *http.Response) (failure *filter.Reply) {
	i := len(x.steps) - 1
	defer func() {
		if v := recover(); v != nil {
			failure = x.panicked(x.steps[i].Name, v)
		}
	}()
	for ; i >= 0; i-- {
		if hook := x.steps[i].Response; hook != nil {
			hook(&x.Exchange, resp)
			x.Status, x.Response = resp.StatusCode, resp.Header
		}
	}
	return nil
}

func (x *Exchange) runEndHooks() {
	for _, s := range slices.Backward(x.steps) {
		if s.End != nil {
			x.runEndHook(s.Name, s.End)
		}
	}
}

func (x *Exchange) runEndHook(name string, hook func(*filter.Exchange)) {
	defer func() {
		if v := recover(); v != nil {
			_ = x.panicked(name, v)
		}
	}()
	hook(&x.Exchange)
}

// panicked logs a filter's panic, and returns what the client gets. It suits any goroutine.
func (x *Exchange) panicked(name string, value any) *filter.Reply {
	if value == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		return filterReset
	}
	x.rt.fc.Logger.Error("an HTTP filter panicked", "filter", name, "panic", value, "stack", string(debug.Stack()))
	return filterPanicked
}
