package router

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/middleware"
)

// handle is [Exchange.tryUntilDone] for a cluster whose place one of the program's handlers has taken. There is one attempt.
func (x *Exchange) handle(handler http.Handler) (resp *http.Response, err error) {
	f := &x.forwarding
	f.ctx, f.endTry = context.WithCancelCause(x.Context())
	req := x.Request.WithContext(f.ctx)
	req.Header, req.URL, req.RemoteAddr = req.Header.Clone(), new(url.URL), x.Client.String()
	if req.Method != http.MethodConnect {
		httpio.SetTarget(req, x.Head().Path)
	}
	if f.replay != nil {
		req.Body, _ = f.replay.Body() // the first cannot fail
		f.replay.Commit()
	}
	x.Attempts++
	resp, f.handled, err = middleware.Call(handler, x.rt.fc.Logger, req)
	return resp, err
}
