package route

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// Limits, in bytes.
const (
	defaultBufferLimit = 1 << 20
	maxBufferLimit     = 1 << 30
	maxDirectBody      = 16 << 20
)

// Route is one route. Exactly one of Forward, Redirect and Direct is set.
type Route struct {
	Name     string
	Forward  *Forward
	Redirect *Redirect
	Direct   *Direct
	// Edits and Chain apply unless the route forwards; then its [Target] has them.
	Edits Edits
	Chain *chain.Chain

	path       pathMatch
	conditions matcher.Conditions
}

// Direct is a response that the table itself holds.
type Direct struct {
	Status int
	Body   string
}

func (l level) newRoute(r lds.Report, cfg *routev3.Route) *Route {
	l = l.below(r, cfg)
	l.bufferLimit = bufferLimit(cfg, l.bufferLimit)
	route := &Route{
		Name: cfg.GetName(), Edits: l.edits, Chain: l.env.Chain,
		path:       newPathMatch(r.At("match"), cfg.GetMatch()),
		conditions: newConditions(r.At("match"), cfg.GetMatch()),
	}
	switch action := cfg.GetAction().(type) {
	case *routev3.Route_Route:
		route.Forward = l.newForward(r.At("route"), action.Route, route.path)
	case *routev3.Route_Redirect:
		route.Redirect = newRedirect(r.At("redirect"), action.Redirect, route.path)
	case *routev3.Route_DirectResponse:
		body, err := setting.Text(action.DirectResponse.GetBody(), l.maxBody)
		r.Fail("direct_response.body", err)
		route.Direct = &Direct{Status: int(action.DirectResponse.GetStatus()), Body: body}
	}
	return route
}

type buffering interface {
	GetPerRequestBufferLimitBytes() *wrapperspb.UInt32Value
	GetRequestBodyBufferLimit() *wrapperspb.UInt64Value
}

func bufferLimit(cfg buffering, inherited int64) int64 {
	if limit := cfg.GetRequestBodyBufferLimit(); limit != nil {
		return int64(min(limit.GetValue(), maxBufferLimit))
	}
	if limit := cfg.GetPerRequestBufferLimitBytes(); limit != nil {
		return int64(min(limit.GetValue(), maxBufferLimit))
	}
	return inherited
}

// Redirect sends the client elsewhere.
type Redirect struct {
	Status int

	scheme, host, port, path string // empty keeps the request's
	rewrite                  func(target string) string
	stripQuery, keepPort     bool
}

var redirectStatus = map[routev3.RedirectAction_RedirectResponseCode]int{
	routev3.RedirectAction_MOVED_PERMANENTLY:  http.StatusMovedPermanently,
	routev3.RedirectAction_FOUND:              http.StatusFound,
	routev3.RedirectAction_SEE_OTHER:          http.StatusSeeOther,
	routev3.RedirectAction_TEMPORARY_REDIRECT: http.StatusTemporaryRedirect,
	routev3.RedirectAction_PERMANENT_REDIRECT: http.StatusPermanentRedirect,
}

func newRedirect(r lds.Report, cfg *routev3.RedirectAction, path pathMatch) *Redirect {
	d := &Redirect{
		Status: redirectStatus[cfg.GetResponseCode()],
		scheme: cfg.GetSchemeRedirect(), host: cfg.GetHostRedirect(), path: cfg.GetPathRedirect(),
		rewrite:    path.newRewrite(cfg.GetPrefixRewrite(), matcher.Rewrite(r.At("regex_rewrite"), cfg.GetRegexRewrite())),
		stripQuery: cfg.GetStripQuery(),
	}
	if !httpguts.ValidHeaderFieldValue(d.scheme) {
		r.Fail("scheme_redirect", fmt.Errorf("%q has a control character", d.scheme))
	}
	if cfg.GetHttpsRedirect() {
		d.scheme = "https"
	}
	if port := cfg.GetPortRedirect(); port > 65535 {
		r.Fail("port_redirect", fmt.Errorf("%d is not a port", port))
	} else if port != 0 {
		d.port = strconv.Itoa(int(port))
	}
	return d
}

// Location returns where the request is sent.
func (d *Redirect) Location(req *stream.Head) string {
	scheme, authority := cmp.Or(d.scheme, req.Scheme), d.host
	if authority == "" {
		authority = req.Host
		host, port := SplitPort(authority)
		defaultPort := req.Scheme == "http" && port == "80" || req.Scheme == "https" && port == "443"
		if d.port != "" || defaultPort && scheme != req.Scheme && !d.keepPort {
			authority = host
		}
	}
	if d.port != "" {
		authority += ":" + d.port
	}

	target := req.Path
	if d.rewrite != nil {
		target = d.rewrite(target)
	}
	path, query := urlpath.Split(target)
	if d.stripQuery || strings.Contains(d.path, "?") {
		query = ""
	}
	return scheme + "://" + authority + rooted(cmp.Or(d.path, path)) + query
}
