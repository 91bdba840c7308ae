package route

import (
	"net/http"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/proxy/stream"
)

// Query is a request as a table sees it.
type Query struct {
	*stream.Info
	// Head is the result of Info.Head.
	Head *match.Head
	// Random decides on fractions and weights. It stays the same for a request, as in Envoy, so fractions nest.
	Random uint64

	missed *string // set in a dry run
}

type pathKind uint8

const (
	byPrefix pathKind = iota
	bySegments
	byWholePath
	byRegex
	byConnect
	byNothing // for a kind of match that is not implemented, whose route is closed
)

// pathMatch tests a path without its query.
type pathMatch struct {
	kind       pathKind
	ignoreCase bool
	text       string // in lower case if ignoreCase is set
	regex      match.String
}

func newPathMatch(r config.Report, m *routev3.RouteMatch) pathMatch {
	p := pathMatch{kind: byNothing}
	switch s := m.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		p.kind, p.text = byPrefix, s.Prefix
	case *routev3.RouteMatch_PathSeparatedPrefix:
		p.kind, p.text = bySegments, s.PathSeparatedPrefix
	case *routev3.RouteMatch_Path:
		p.kind, p.text = byWholePath, s.Path
	case *routev3.RouteMatch_SafeRegex:
		p.kind, p.regex = byRegex, match.NewRegex(s.SafeRegex, r.At("safe_regex"))
	case *routev3.RouteMatch_ConnectMatcher_:
		p.kind = byConnect
	}
	if !config.Or(m.GetCaseSensitive(), true) {
		p.ignoreCase, p.text = true, match.Lower(p.text)
	}
	return p
}

func (p *pathMatch) matches(method, path string) bool {
	switch {
	case p.kind == byConnect || method == http.MethodConnect:
		return p.kind == byConnect && method == http.MethodConnect
	case p.kind == byNothing:
		return true
	case p.kind == byRegex:
		return p.regex.Match(path)
	case len(path) < len(p.text):
		return false
	}
	start, rest := path[:len(p.text)], path[len(p.text):]
	if p.ignoreCase {
		start = match.Lower(start)
	}
	return start == p.text && (rest == "" || p.kind == byPrefix || p.kind == bySegments && rest[0] == '/')
}

// newRewrite returns the change that prefix_rewrite or regex_rewrite makes to a target, or nil for none.
func (p pathMatch) newRewrite(prefix string, regex func(string) string, ignoreParameters bool) func(target string) string {
	switch {
	case regex != nil:
		return func(target string) string {
			path, query := urlpath.Split(target)
			return regex(path) + query
		}
	case prefix != "":
		return func(target string) string {
			path, query := urlpath.Split(target)
			matched := len(p.text)
			if ignoreParameters {
				matched = urlpath.WithParameters(path, matched)
			}
			if p.kind == byRegex || len(path) < matched { // a filter may have shortened the path
				return prefix + query
			}
			return prefix + path[matched:] + query
		}
	}
	return nil
}

// condition is a part of a match other than its path.
type condition func(Query) bool

// conditions compiles each element of a repeated field. One that holds a lack is left out, so that its route, which is
// closed, matches all that it might have.
func conditions[M, T any](all []condition, ms []M, r config.Report, field string, compile func(M, config.Report) T, test func(*T, Query) bool) []condition {
	for i, m := range ms {
		own := r.Fork()
		compiled := compile(m, own)
		r.Index(field, i).Merge(own)
		if own.Err() == nil {
			name := ""
			if named, ok := any(m).(interface{ GetName() string }); ok {
				name = named.GetName()
			}
			all = append(all, func(q Query) bool { return test(&compiled, q) || q.miss(field, name) })
		}
	}
	return all
}

func newConditions(r config.Report, m *routev3.RouteMatch) (all []condition) {
	if fraction := m.GetRuntimeFraction(); fraction != nil {
		chance := r.RuntimeChance(fraction, 0)
		all = append(all, func(q Query) bool {
			return config.Chance(q.Random)%config.Always < chance.Load() || q.miss("runtime_fraction", "in this draw")
		})
	}
	if m.GetGrpc() != nil {
		all = append(all, func(q Query) bool { return q.Head.IsGRPC() || q.miss("grpc", "") })
	}
	if want := m.GetTlsContext().GetPresented(); want != nil {
		all = append(all, func(q Query) bool {
			return (q.Peer.ClientCertificate() != nil) == want.GetValue() || q.miss("tls_context", "presented")
		})
	}
	if want := m.GetTlsContext().GetValidated(); want != nil {
		all = append(all, func(q Query) bool { return q.Peer.Validated() == want.GetValue() || q.miss("tls_context", "validated") })
	}
	all = conditions(all, m.GetHeaders(), r, "headers", match.NewHeader, func(h *match.Header, q Query) bool { return h.Match(q.Head) })
	all = conditions(all, m.GetQueryParameters(), r, "query_parameters", match.NewQuery, func(p *match.Query, q Query) bool { return p.Match(q.Head) })
	all = conditions(all, m.GetCookies(), r, "cookies", newCookieMatch, (*cookieMatch).matches)
	all = conditions(all, m.GetDynamicMetadata(), r, "dynamic_metadata", match.NewMetadata, func(m *match.Metadata, q Query) bool { return m.Match(q.Metadata) })
	return conditions(all, m.GetFilterState(), r, "filter_state", match.NewFilterState, func(f *match.FilterState, q Query) bool { return f.Match(q.FilterState(f.Key)) })
}

type cookieMatch struct {
	name   string
	value  match.String
	invert bool
}

func newCookieMatch(m *routev3.CookieMatcher, r config.Report) cookieMatch {
	return cookieMatch{m.GetName(), match.NewString(m.GetStringMatch(), r.At("string_match")), m.GetInvertMatch()}
}

func (c *cookieMatch) matches(q Query) bool {
	value, ok := q.Head.Cookie(c.name)
	return (ok && c.value.Match(value)) != c.invert
}

// rooted gives a path the first slash that a rewrite may have taken away.
func rooted(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	return "/" + target
}
