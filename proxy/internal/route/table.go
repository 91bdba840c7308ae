// Package route compiles a route table and answers, for a request, where it goes and how it changes on the way.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// Env is what a table needs from its connection manager.
type Env struct {
	Cluster func(name string) *upstream.Cluster
	Chain   *chain.Chain
}

// Table is a compiled RouteConfiguration. It does not change.
type Table struct {
	// InternalOnly lists the headers that are removed from external requests.
	InternalOnly []string

	exact              map[string]*virtualHost
	suffixes, prefixes wildcards
	fallback           *virtualHost
	hostHeader         stream.Name
	ignorePort         bool
	ignoreParameters   bool
}

type virtualHost struct {
	routes     []*Route
	requireTLS routev3.VirtualHost_TlsRequirementType
	toHTTPS    *Route
}

// wildcards holds domains without their asterisk.
type wildcards struct {
	hosts   map[string]*virtualHost
	lengths []int // of the keys, longest first
}

// level is what a table, virtual host or route hands down.
type level struct {
	env          Env // with the chain as it stands here
	edits        Edits
	specificWins bool
	maxBody      int
	bufferLimit  int64
	retry        *RetryPolicy
	mirrors      []Mirror
	host         *routev3.VirtualHost
}

// Compile builds a table from a valid configuration. It judges the values of fields; [lds.Report.Check] judges the rest.
func Compile(r lds.Report, env Env, cfg *routev3.RouteConfiguration) *Table {
	t := &Table{
		exact:            map[string]*virtualHost{},
		hostHeader:       stream.NewName(cmp.Or(cfg.GetVhostHeader(), ":authority")),
		ignorePort:       cfg.GetIgnorePortInHostMatching(),
		ignoreParameters: cfg.GetIgnorePathParametersInPathMatching(),
	}
	for _, name := range cfg.GetInternalOnlyHeaders() {
		t.InternalOnly = append(t.InternalOnly, http.CanonicalHeaderKey(name))
	}
	top := level{env: env, specificWins: cfg.GetMostSpecificHeaderMutationsWins(), maxBody: 4096, bufferLimit: defaultBufferLimit}
	if limit := cfg.GetMaxDirectResponseBodySizeBytes(); limit != nil {
		top.maxBody = int(min(limit.GetValue(), maxDirectBody))
	}
	top = top.below(r, cfg)
	top.mirrors = top.newMirrors(r, cfg.GetRequestMirrorPolicies())
	for i, hostConfig := range cfg.GetVirtualHosts() {
		r := r.Index("virtual_hosts", i)
		host := top.newVirtualHost(r, hostConfig)
		for j, domain := range hostConfig.GetDomains() {
			r.Index("domains", j).Fail("", t.add(matcher.Lower(domain), host))
		}
	}
	for _, w := range []*wildcards{&t.suffixes, &t.prefixes} {
		slices.Sort(w.lengths)
		w.lengths = slices.Compact(w.lengths)
		slices.Reverse(w.lengths)
	}
	return t
}

func (l level) newVirtualHost(r lds.Report, cfg *routev3.VirtualHost) *virtualHost {
	host := &virtualHost{requireTLS: cfg.GetRequireTls()}
	if host.requireTLS != routev3.VirtualHost_NONE {
		host.toHTTPS = &Route{Redirect: &Redirect{Status: http.StatusMovedPermanently, scheme: "https", keepPort: true}, Chain: l.env.Chain}
	}
	l = l.below(r, cfg)
	l.env.Chain = l.env.Chain.WithLegacyCORS(r, cfg.GetCors())
	l.host = cfg
	l.bufferLimit = bufferLimit(cfg, l.bufferLimit)
	l.retry = newRetryPolicy(r.At("retry_policy"), cfg.GetRetryPolicy(), nil)
	l.mirrors = l.newMirrors(r, cfg.GetRequestMirrorPolicies())
	for i, route := range cfg.GetRoutes() {
		host.routes = append(host.routes, l.newRoute(r.Index("routes", i), route))
	}
	return host
}

func (t *Table) add(domain string, host *virtualHost) error {
	if domain == "*" {
		if t.fallback != nil {
			return errors.New(`only one domain may be "*"`)
		}
		t.fallback = host
		return nil
	}
	hosts, key := t.exact, domain
	if suffix, ok := strings.CutPrefix(domain, "*"); ok {
		hosts, key = t.suffixes.withLength(len(suffix)), suffix
	} else if prefix, ok := strings.CutSuffix(domain, "*"); ok {
		hosts, key = t.prefixes.withLength(len(prefix)), prefix
	}
	if hosts[key] != nil {
		return fmt.Errorf("domain %q appears twice", domain)
	}
	hosts[key] = host
	return nil
}

func (w *wildcards) withLength(n int) map[string]*virtualHost {
	if w.hosts == nil {
		w.hosts = map[string]*virtualHost{}
	}
	w.lengths = append(w.lengths, n)
	return w.hosts
}

// SplitPort cuts an authority before its port, whose colon is dropped.
func SplitPort(authority string) (host, port string) {
	if i := strings.LastIndexByte(authority, ':'); i > strings.LastIndexByte(authority, ']') {
		return authority[:i], authority[i+1:]
	}
	return authority, ""
}

// virtualHost prefers an exact name, then the longest suffix, then the longest prefix. An asterisk is never empty.
func (t *Table) virtualHost(req *stream.Head) *virtualHost {
	name := req.First(t.hostHeader)
	if t.ignorePort {
		name, _ = SplitPort(name)
	}
	name = matcher.Lower(name)
	if host := t.exact[name]; host != nil {
		return host
	}
	for _, n := range t.suffixes.lengths {
		if n < len(name) {
			if host := t.suffixes.hosts[name[len(name)-n:]]; host != nil {
				return host
			}
		}
	}
	for _, n := range t.prefixes.lengths {
		if n < len(name) {
			if host := t.prefixes.hosts[name[:n]]; host != nil {
				return host
			}
		}
	}
	return t.fallback
}

// Match returns the first route that the request matches, or nil.
func (t *Table) Match(req *stream.Head, internal bool) *Route {
	host := t.virtualHost(req)
	if host == nil {
		return nil
	}
	if host.toHTTPS != nil && req.First("X-Forwarded-Proto") != "https" && (host.requireTLS == routev3.VirtualHost_ALL || !internal) {
		return host.toHTTPS
	}
	path, _ := urlpath.Split(req.Path)
	if t.ignoreParameters {
		path, _, _ = strings.Cut(path, ";")
	}
	for _, route := range host.routes {
		if route.path.matches(path) && route.conditions.All(req) {
			return route
		}
	}
	return nil
}
