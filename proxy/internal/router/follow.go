package router

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/proxy/stream"
)

// passedRedirects count the redirects that a policy covers and that went to the client all the same.
type passedRedirects struct{ badLocation, unsafeScheme, tooMany, noRoute, predicate *atomic.Uint64 }

func newPassedRedirects(fc *lds.FilterContext, prefix string) passedRedirects {
	counter := func(why string) *atomic.Uint64 {
		return fc.Counter("http", prefix, "passthrough_internal_redirect_"+why)
	}
	return passedRedirects{counter("bad_location"), counter("unsafe_scheme"), counter("too_many_redirects"), counter("no_route"), counter("predicate")}
}

// follow starts the exchange anew with the request to which a host's response redirects, and reports whether it has. As in
// Envoy, that request keeps what filters and the route have done to its headers.
func (x *Exchange) follow(resp *http.Response) bool {
	f := &x.forwarding
	if !f.Follow.Covers(resp.StatusCode) || x.upgrade != "" || len(resp.Header["Location"]) == 0 {
		return false
	}
	body, whole := f.wholeBody()
	if !whole {
		return false
	}
	next, scheme := x.redirected(resp, body)
	if passed := x.judgeRedirect(next, scheme); passed != nil {
		passed.Add(1)
		return false
	}

	x.visited = append(x.visited, x.Route.Name)
	x.Status, x.Response, x.Details, x.Duration = resp.StatusCode, resp.Header, "internal_redirect", time.Since(x.Start)
	resp.Body.Close()
	x.clock.clear(responseLimit, tryIdle)
	f.close()
	x.runEndHooks()
	x.rt.logs.Write(&x.Info)
	x.trace.Abandon(resp)

	x.forwarding, x.scheme, x.step, x.control = forwarding{}, sentScheme{}, 0, true
	x.Exchange = filter.Exchange{Router: x, Hint: x.conn.hint(), Info: stream.Info{
		Peer: x.Peer, Client: x.Client, Start: x.Start, Request: next, Protocol: x.Protocol, Scheme: scheme, Internal: x.Internal, State: x.State,
		Trace: x.Trace,
	}}
	x.findFirstRoute()
	return true
}

// redirected returns the request that a redirect asks for, or nil if its location is not an absolute URL.
func (x *Exchange) redirected(resp *http.Response, body []byte) (next *http.Request, scheme string) {
	location, _, _ := strings.Cut(resp.Header.Get("Location"), "#")
	scheme, host, _ := strings.Cut(location, "://")
	scheme, target := match.Lower(scheme), ""
	if i := strings.IndexAny(host, "/?"); i >= 0 {
		host, target = host[:i], host[i:]
	}
	if scheme != "http" && scheme != "https" || host == "" || !httpio.ValidHost(host) {
		return nil, ""
	}
	next = x.Request.WithContext(x.ctx)
	next.Host, next.URL, next.RequestURI, next.Header = host, new(url.URL), urlpath.Sendable(target), httpio.CloneHeader(next.Header)
	next.Header.Set("X-Envoy-Original-Url", x.Scheme+"://"+x.Request.Host+x.Head().Path)
	for _, name := range x.forwarding.Follow.Copied {
		delete(next.Header, name)
		if values := resp.Header[name]; len(values) > 0 {
			next.Header[name] = slices.Clone(values)
		}
	}
	switch {
	case resp.StatusCode == http.StatusSeeOther && next.Method != http.MethodHead:
		next.Method, next.Body, next.ContentLength, next.Trailer = http.MethodGet, http.NoBody, 0, nil
		delete(next.Header, "Content-Length")
	case x.forwarding.replay != nil:
		next.Body = &localBody[[]byte]{body}
	}
	return next, scheme
}

// judgeRedirect normalises the next request. It returns the counter of the reason why that may not be sent, or nil.
func (x *Exchange) judgeRedirect(next *http.Request, scheme string) *atomic.Uint64 {
	policy, passed := x.forwarding.Follow, &x.rt.passed
	switch {
	case next == nil:
		return passed.badLocation
	case scheme != x.Scheme && !policy.CrossScheme:
		return passed.unsafeScheme
	case len(x.visited) >= policy.Limit:
		return passed.tooMany
	}
	hop := route.Hop{Info: &x.Info, Visited: append(slices.Clip(x.visited), x.Route.Name), Upgrades: x.Scheme == "http" && scheme == "https"}
	defer func(req *http.Request, scheme string) { x.Request, x.Scheme = req, scheme }(x.Request, x.Scheme)
	x.Request, x.Scheme = next, scheme
	if x.normalize() != nil {
		return passed.badLocation
	}
	table := x.table
	if scopes := x.rt.routes.scopes; scopes != nil { // the next request may have another key
		table, _ = scopes.find(x.Head())
	}
	if table == nil {
		return passed.noRoute
	}
	to := table.Match(route.Query{Info: &x.Info, Head: x.Head(), Random: x.random})
	if to == nil {
		return passed.noRoute
	}
	hop.To = to.Info.Name
	if !policy.Accepts(hop) {
		return passed.predicate
	}
	return nil
}
