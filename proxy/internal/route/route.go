package route

import (
	"errors"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/tracing"
	"github.com/hearth/hearth/proxy/stream"
)

// Limits, in bytes.
const (
	maxBufferLimit    = 1 << 30
	defaultDirectBody = 4 << 10
	maxDirectBody     = 16 << 20
)

// Route is one route. Exactly one of Closed, Forward, Redirect and Direct is set.
type Route struct {
	Info stream.Route
	// Closed says that the route, or what it stands for, needs something that is not implemented.
	Closed   bool
	Lack     *config.Finding // the first such thing; may be nil
	Forward  *Forward
	Redirect *Redirect
	Direct   *Direct
	// Edits and Chain apply unless the route forwards; then its [Target] has them.
	Edits Edits
	Chain int
	// Tracing may be nil.
	Tracing *tracing.Route

	path       pathMatch
	conditions []condition
}

// Direct is a response that the table itself holds.
type Direct struct {
	Status int
	Body   string
	Format *stream.Template // if set, renders the body, in which %LOCAL_REPLY_BODY% is Body
}

func (l level) newRoute(r config.Report, cfg *routev3.Route, info stream.Route) *Route {
	action := cfg.GetRoute()
	l = l.below(r, cfg, filter.Level{
		Kind: filter.Route, Cors: action.GetCors(), RateLimits: action.GetRateLimits(),
		IncludeHostRateLimits: action.GetIncludeVhRateLimits().GetValue(),
	})
	info.Name, info.Metadata, info.BufferLimit = cfg.GetName(), cfg.GetMetadata(), bufferLimit(cfg, l.bufferLimit)
	route := &Route{
		Info: info, Edits: l.edits, Chain: l.chain, Tracing: tracing.NewRoute(cfg, r),
		path:       pathOrAny(r.At("match"), cfg.GetMatch()),
		conditions: newConditions(r.At("match"), cfg.GetMatch()),
	}
	switch action := cfg.GetAction().(type) {
	case *routev3.Route_Route:
		route.Forward = l.newForward(r.At("route"), action.Route, route.path)
	case *routev3.Route_Redirect:
		route.Redirect = l.newRedirect(r.At("redirect"), action.Redirect, route.path)
	case *routev3.Route_DirectResponse:
		route.Direct = l.newDirect(r.At("direct_response"), action.DirectResponse)
	}
	if part, closed := r.Contain(describe("route", cfg.GetName())); closed {
		return &Route{Info: info, Closed: true, Lack: new(part.Cause), path: route.path, conditions: route.conditions}
	}
	return route
}

// pathOrAny matches every path in place of an expression that cannot be compiled, so that its route, which is closed, gets
// all that it might have.
func pathOrAny(r config.Report, m *routev3.RouteMatch) pathMatch {
	if m.GetSafeRegex() == nil {
		return newPathMatch(r, m)
	}
	own := r.Fork()
	path := newPathMatch(own, m)
	r.Merge(own)
	if own.Err() != nil {
		return pathMatch{kind: byNothing}
	}
	return path
}

func (r *Route) matches(q Query, path string) bool {
	if !r.path.matches(q.Head.Method, path) {
		return false
	}
	for _, holds := range r.conditions {
		if !holds(q) {
			return false
		}
	}
	return true
}

func (l level) newDirect(r config.Report, cfg *routev3.DirectResponseAction) *Direct {
	d := &Direct{Status: int(cfg.GetStatus())}
	if source := cfg.GetBody(); source != nil {
		body, err := config.ReadDataSource(source, l.maxBody)
		if err != nil && l.maxBody < maxDirectBody { // the limit is the table's, which Envoy enforces too
			err = errors.New(err.Error())
		}
		r.Fail("body", err)
		d.Body = string(body)
	}
	if format := cfg.GetBodyFormat(); format != nil {
		d.Format = stream.NewTemplate(format, r.At("body_format"))
	}
	return d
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
