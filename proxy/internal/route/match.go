package route

import (
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

type pathKind uint8

const (
	byPrefix pathKind = iota
	bySegments
	byWholePath
	byRegex
)

// pathMatch tests a path without its query.
type pathMatch struct {
	kind       pathKind
	ignoreCase bool
	text       string // in lower case if ignoreCase is set
	regex      func(string) bool
}

func newPathMatch(r lds.Report, m *routev3.RouteMatch) pathMatch {
	var p pathMatch
	switch s := m.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		p.kind, p.text = byPrefix, s.Prefix
	case *routev3.RouteMatch_PathSeparatedPrefix:
		p.kind, p.text = bySegments, s.PathSeparatedPrefix
	case *routev3.RouteMatch_Path:
		p.kind, p.text = byWholePath, s.Path
	case *routev3.RouteMatch_SafeRegex:
		p.kind, p.regex = byRegex, matcher.Regex(r.At("safe_regex"), s.SafeRegex)
	}
	if c := m.GetCaseSensitive(); c != nil && !c.GetValue() {
		p.ignoreCase, p.text = true, matcher.Lower(p.text)
	}
	return p
}

func (p *pathMatch) matches(path string) bool {
	if p.kind == byRegex {
		return p.regex(path)
	}
	if len(path) < len(p.text) {
		return false
	}
	start, rest := path[:len(p.text)], path[len(p.text):]
	if p.ignoreCase {
		start = matcher.Lower(start)
	}
	return start == p.text && (rest == "" || p.kind == byPrefix || p.kind == bySegments && rest[0] == '/')
}

// newRewrite returns the change that prefix_rewrite or regex_rewrite makes to a target, or nil for none.
func (p pathMatch) newRewrite(prefix string, regex func(string) string) func(target string) string {
	switch {
	case regex != nil:
		return func(target string) string {
			path, query := urlpath.Split(target)
			return regex(path) + query
		}
	case prefix != "":
		return func(target string) string {
			path, query := urlpath.Split(target)
			if p.kind == byRegex || len(path) < len(p.text) { // a filter may have shortened the path
				return prefix + query
			}
			return prefix + path[len(p.text):] + query
		}
	}
	return nil
}

// newConditions compiles all of a match but its path.
func newConditions(r lds.Report, m *routev3.RouteMatch) matcher.Conditions {
	all := matcher.Headers(r, "headers", m.GetHeaders())
	for i, q := range m.GetQueryParameters() {
		all = append(all, queryCondition(r.Index("query_parameters", i), q))
	}
	for i, c := range m.GetCookies() {
		name, invert := c.GetName(), c.GetInvertMatch()
		test := matcher.String(r.Index("cookies", i).At("string_match"), c.GetStringMatch())
		all = append(all, func(req *stream.Head) bool {
			value, ok := req.Cookie(name)
			return (ok && test(value)) != invert
		})
	}
	if m.GetGrpc() != nil {
		all = append(all, (*stream.Head).IsGRPC)
	}
	if fraction := m.GetRuntimeFraction(); fraction != nil {
		chance := setting.NewChance(fraction.GetDefaultValue())
		all = append(all, func(*stream.Head) bool { return chance.Hit() })
	}
	return all
}

func queryCondition(r lds.Report, m *routev3.QueryParameterMatcher) matcher.Condition {
	name, wantPresent := m.GetName(), m.GetQueryParameterMatchSpecifier() == nil || m.GetPresentMatch()
	if m.GetStringMatch() == nil {
		return func(req *stream.Head) bool {
			_, present := req.Query(name)
			return present == wantPresent
		}
	}
	test := matcher.String(r.At("string_match"), m.GetStringMatch())
	return func(req *stream.Head) bool {
		value, present := req.Query(name)
		return present && test(value)
	}
}

// rooted gives a path the first slash that a rewrite may have taken away.
func rooted(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	return "/" + target
}
