// Package route compiles a route table and answers, for a request, where it goes and how it changes on the way.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Env is what a table needs from its connection manager.
type Env struct {
	Cluster func(name string) *upstream.Cluster
	// ClusterExists is for validate_clusters. If it is nil, nothing is checked.
	ClusterExists func(name string) (exists, mayCome bool)
	// BufferLimit is that of the routes that name none.
	BufferLimit int64
	// Inline says that the table is part of its listener.
	Inline bool
	Chain  *chain.Chain
}

// Table is a compiled RouteConfiguration. It does not change.
type Table struct {
	// InternalOnly lists the headers that are removed from external requests.
	InternalOnly []string

	exact              map[string]*virtualHost
	suffixes, prefixes wildcards
	fallback           *virtualHost
	hostHeader         match.Name
	ignorePort         bool
	ignoreParameters   bool
	scopes             []scope
	closed             *Route // serves every request, if the table itself holds a lack
}

// Closed stands for a table that is closed as a whole.
var Closed = &Table{closed: &Route{Closed: true}}

type virtualHost struct {
	routes     []*Route
	index      *index // may be nil
	requireTLS routev3.VirtualHost_TlsRequirementType
	toHTTPS    *Route
	closed     *Route // serves every request, if the virtual host itself holds a lack
}

// wildcards holds domains without their asterisk.
type wildcards struct {
	hosts   map[string]*virtualHost
	lengths []int // of the keys, longest first
}

// Compile builds a table from a valid configuration, and follows env's filters down it. It judges the values of fields;
// [config.Report.Check] must have judged the rest. The smallest part that holds a lack is closed.
func Compile(r config.Report, env Env, cfg *routev3.RouteConfiguration) (*Table, Chains) {
	t := &Table{
		exact:            map[string]*virtualHost{},
		hostHeader:       match.NewName(cmp.Or(cfg.GetVhostHeader(), ":authority")),
		ignorePort:       cfg.GetIgnorePortInHostMatching(),
		ignoreParameters: cfg.GetIgnorePathParametersInPathMatching(),
	}
	for _, name := range cfg.GetInternalOnlyHeaders() {
		t.InternalOnly = append(t.InternalOnly, http.CanonicalHeaderKey(name))
	}
	c := &compiler{
		Env: env, table: t, chains: Chains{env.Chain}, exists: map[string]bool{}, specificWins: cfg.GetMostSpecificHeaderMutationsWins(),
		maxBody: min(config.Count(cfg.GetMaxDirectResponseBodySizeBytes(), defaultDirectBody), maxDirectBody),
	}
	c.validate = config.Or(cfg.GetValidateClusters(), env.Inline) && env.ClusterExists != nil
	c.mustExist = cfg.GetValidateClusters().GetValue()
	top := level{compiler: c, bufferLimit: min(env.BufferLimit, maxBufferLimit)}.below(r, cfg, filter.Level{Kind: filter.RouteTable})
	top.mirrors = top.newMirrors(r, cfg.GetRequestMirrorPolicies())
	for i, hostConfig := range cfg.GetVirtualHosts() {
		r := r.Index("virtual_hosts", i)
		host := top.newVirtualHost(r, hostConfig)
		for j, domain := range hostConfig.GetDomains() {
			r.Index("domains", j).Fail("", t.add(match.Lower(domain), host))
		}
	}
	for _, w := range []*wildcards{&t.suffixes, &t.prefixes} {
		slices.Sort(w.lengths)
		w.lengths = slices.Compact(w.lengths)
		slices.Reverse(w.lengths)
	}
	if part, closed := r.Contain(describe("route table", cfg.GetName())); closed {
		return &Table{closed: &Route{Closed: true, Lack: new(part.Cause)}}, c.chains[:1]
	}
	return t, c.chains
}

// describe names a part for the operator.
func describe(kind, name string) string {
	if name == "" {
		return "unnamed " + kind
	}
	return kind + " " + strconv.Quote(name)
}

func (l level) newVirtualHost(r config.Report, cfg *routev3.VirtualHost) *virtualHost {
	host := &virtualHost{requireTLS: cfg.GetRequireTls()}
	info := stream.Route{VirtualHost: cfg.GetName(), HostMetadata: cfg.GetMetadata(), IgnoresPathParameters: l.table.ignoreParameters, BufferLimit: l.bufferLimit}
	if host.requireTLS != routev3.VirtualHost_NONE {
		host.toHTTPS = &Route{Info: info, Redirect: &Redirect{Status: http.StatusMovedPermanently, scheme: "https", keepPort: true}, Chain: l.chain}
	}
	l = l.below(r, cfg, filter.Level{Kind: filter.VirtualHost, Cors: cfg.GetCors(), RateLimits: cfg.GetRateLimits()})
	l.host = cfg
	l.bufferLimit = bufferLimit(cfg, l.bufferLimit)
	l.retry = newRetryPolicy(r.At("retry_policy"), cfg.GetRetryPolicy(), nil)
	l.mirrors = l.newMirrors(r, cfg.GetRequestMirrorPolicies())
	for i, route := range cfg.GetRoutes() {
		host.routes = append(host.routes, l.newRoute(r.Index("routes", i), route, info))
	}
	host.index = newIndex(host.routes)
	if part, closed := r.Contain(describe("virtual host", cfg.GetName())); closed {
		return &virtualHost{closed: &Route{Info: info, Closed: true, Lack: new(part.Cause)}}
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
func (t *Table) virtualHost(req *match.Head) *virtualHost {
	name := req.First(t.hostHeader)
	if t.ignorePort {
		name, _ = SplitPort(name)
	}
	name = match.Lower(name)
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
func (t *Table) Match(q Query) *Route {
	if t.closed != nil {
		return t.closed
	}
	host := t.virtualHost(q.Head)
	switch {
	case host == nil:
		return nil
	case host.closed != nil:
		return host.closed
	case host.toHTTPS != nil && q.Head.First("X-Forwarded-Proto") != "https" && (host.requireTLS == routev3.VirtualHost_ALL || !q.Internal):
		return host.toHTTPS
	}
	path, _ := urlpath.Split(q.Head.Path)
	if t.ignoreParameters {
		path = urlpath.WithoutParameters(path)
	}
	return host.first(q, path)
}
