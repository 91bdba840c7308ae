package router

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
)

// withInterim returns the context for an attempt. Only that has the hook, so no filter's own request can reach the client.
func (x *Exchange) withInterim(ctx context.Context) context.Context {
	if x.interim == nil {
		return ctx
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: x.passInterim})
}

func (x *Exchange) passInterim(status int, fields textproto.MIMEHeader) error {
	h := http.Header(fields)
	RemoveHopHeaders(h)
	for _, edits := range x.edits.Response {
		edits.Remove(h)
	}
	x.clock.touch()
	return x.interim(status, h)
}
