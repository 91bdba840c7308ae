package router

import (
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// maxLogged bounds a client's text in the log.
const maxLogged = 200

// logFirst logs the first request of each kind that is turned away each minute. The query is left out, as it may hold a token.
func (x *Exchange) logFirst(reply *filter.Reply) {
	fc := x.rt.fc
	if !fc.FirstFailure(reply.Details) {
		return
	}
	cut := func(s string) string { return s[:min(len(s), maxLogged)] }
	path, _ := urlpath.Split(x.Head().Path)
	args := []any{"status", reply.Status, "details", cut(reply.Details), "host", cut(x.Request.Host), "path", cut(path), "client", x.Peer.RemoteIP}
	if x.Route != nil {
		args = append(args, "virtual_host", x.Route.VirtualHost, "route", x.Route.Name)
	}
	fc.Logger.Info("a request was turned away; more of its kind are not logged for a minute", args...)
}
