package middleware

import (
	"context"
	"log/slog"
	"net/http"
)

// Call has a handler answer a request, on a goroutine of its own, and returns when the response's head is known or the
// request's context ends. Wait returns when the handler has; call it after ending that context.
func Call(handler http.Handler, logger *slog.Logger, req *http.Request) (resp *http.Response, wait func(), err error) {
	a, ctx := &adapter{handler: handler, logger: logger}, req.Context()
	c := &call{writer: newWriter(req.Method), returned: make(chan struct{})}
	c.guessesType = true
	go a.run(c, req)
	context.AfterFunc(ctx, func() { c.out.CloseWithError(context.Cause(ctx)) })
	wait = func() { <-c.returned }
	select {
	case <-ctx.Done():
		return nil, wait, context.Cause(ctx)
	case resp = <-c.head:
	}
	if resp == nil {
		return nil, wait, errAborted
	}
	c.trailerTo(resp)
	return resp, wait, nil
}
