package router

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// maxNoted bounds a client's text in the log and on the status page.
const maxNoted = 200

// noteFailure notes the first local reply of each kind in each minute that is an error, unless it is a route's own answer. The
// query and the headers are left out, as they may hold a token.
func (x *Exchange) noteFailure(reply *filter.Reply) {
	status := reply.Status
	if reply.Response != nil {
		status = reply.Response.StatusCode
	}
	cut := func(s string) string { return s[:min(len(s), maxNoted)] }
	if status < http.StatusBadRequest || reply.Details == "direct_response" || !x.rt.fc.FirstFailure(cut(reply.Details)) {
		return
	}
	path, _ := urlpath.Split(x.Head().Path)
	method, host := cut(x.Request.Method), cut(x.Request.Host)
	f := lds.Failure{Kind: cut(reply.Details), Status: status, Request: strings.TrimSpace(method + " " + host + cut(path))}
	f.Question.Source = x.Peer.Remote.Addr()
	if x.Route != nil {
		f.Route = strings.TrimSuffix(x.Route.VirtualHost+"/"+x.Route.Name, "/")
	}
	if reply == routeClosed {
		f.Cause = x.lack()
	} else if err := x.Failure(); err != nil && reply != noRoute {
		f.Cause = err.Error()
	}
	if host != "" && strings.HasPrefix(path, "/") && len(path) <= maxNoted {
		x.askAgain(&f.Question, method, host, path)
	}
	x.rt.fc.NoteFailure(f)
}

// askAgain fills in a question that leads to the same filter chain and route.
func (x *Exchange) askAgain(q *lds.Question, method, host, path string) {
	scheme, server := "http", host
	if x.Peer.TLS != nil {
		scheme = "https"
		if uris := x.Peer.Names().URIs; len(uris) > 0 && x.Peer.Validated() {
			q.Peer = uris[0]
		}
		if protocol := x.Peer.TLS.NegotiatedProtocol; protocol != "" {
			q.Protocols = []string{protocol}
		}
	}
	if local := x.Peer.Local; local.IsValid() {
		server = net.JoinHostPort(cmp.Or(x.Peer.ServerName, local.Addr().String()), strconv.Itoa(int(local.Port())))
	}
	q.URL, q.Method = scheme+"://"+server+path, strings.Clone(method)
	if server != host {
		q.Header = http.Header{"Host": {strings.Clone(host)}}
	}
}
