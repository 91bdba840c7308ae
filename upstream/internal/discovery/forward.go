package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	forwardv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// maxNameBytes is the longest name that DNS has.
const maxNameBytes = 254

var errNoAnswer = errors.New("the lookup ended without an answer")

// forward turns a request's authority into an address. Requests drive all lookups, so an idle cluster makes none.
type forward struct {
	lookup                    Lookup
	start                     func(func(context.Context)) bool
	family                    dns.Family
	resolver                  *dns.Config
	refresh, minRefresh, idle time.Duration
	timeout                   time.Duration
	maxNames, maxWaiting      int
	forgetsFailures           bool   // a name without an address is looked up for each request
	port                      uint16 // for an authority that has none

	waiting atomic.Int64 // requests, for a name's first address

	mu    sync.Mutex
	names map[string]*forwardName
}

// forwardName is what is known about one name. The forward's lock guards it.
type forwardName struct {
	addrs         []netip.Addr  // the last good answer, if there was one
	err           error         // of the last lookup
	used, expires time.Time     // when a request last asked, and when the next one starts a lookup
	lookup        chan struct{} // nil unless one is under way, and closed when that ends
}

// Forward builds a dynamic forward proxy.
func (d *DNS) Forward(x extension.Context, r config.Report) extension.Source {
	var m forwardv3.ClusterConfig
	r.Unpack(x.Config, &m)
	cache := m.GetDnsCacheConfig()
	if cache == nil && m.GetSubClustersConfig() == nil {
		r.Invalid("dns_cache_config", "is required")
	}
	r = r.At("dns_cache_config")
	f := &forward{
		lookup:     d.lookup,
		start:      x.Go,
		family:     dns.ClusterFamily(cache.GetDnsLookupFamily()),
		resolver:   dns.ParseTyped(cache.GetTypedDnsResolverConfig(), r.At("typed_dns_resolver_config")),
		refresh:    r.Duration("dns_refresh_rate", cache.GetDnsRefreshRate(), time.Minute),
		minRefresh: r.Duration("dns_min_refresh_rate", cache.GetDnsMinRefreshRate(), 5*time.Second),
		idle:       r.Duration("host_ttl", cache.GetHostTtl(), 5*time.Minute),
		timeout:    min(cmp.Or(r.Duration("dns_query_timeout", cache.GetDnsQueryTimeout(), 5*time.Second), lookupTimeout), lookupTimeout),
		maxNames:   int(cmp.Or(cache.GetMaxHosts().GetValue(), 1024)),
		maxWaiting: config.Count(cache.GetDnsCacheCircuitBreaker().GetMaxPendingRequests(), 1024),
		port:       80,

		forgetsFailures: cache.GetDisableDnsRefreshOnFailure(),
	}
	if x.TLS {
		f.port = 443
	}
	return extension.OnDemand{Destination: f.destination, Idle: f.idle, VerifyNames: !m.GetAllowInsecureClusterOptions()}
}

// destination waits for DNS if the request's name is new.
func (f *forward) destination(d extension.Demand) (to extension.Destination, err error) {
	req := d.HTTP
	if req == nil {
		return to, errors.New("a dynamic forward proxy takes only HTTP requests")
	}
	authority := url.URL{Host: req.Host}
	if authority.Host == "" && req.URL != nil {
		authority.Host = req.URL.Host
	}
	name := strings.ToLower(authority.Hostname())
	port, err := strconv.ParseUint(cmp.Or(authority.Port(), strconv.Itoa(int(f.port))), 10, 16)
	if err != nil || name == "" || len(name) > maxNameBytes {
		return to, errors.New("the request's authority is not a host and port")
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		return extension.Destination{Addr: netip.AddrPortFrom(addr, uint16(port))}, nil
	}
	addrs, err := f.resolve(req.Context(), name)
	if err != nil {
		return to, fmt.Errorf("resolving %q: %w", name, err)
	}
	return extension.Destination{Addr: netip.AddrPortFrom(addrs[0], uint16(port)), Additional: atPort(addrs[1:], uint16(port))}, nil
}

// resolve answers from the cache. An expired address still serves while it is looked up again.
func (f *forward) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	n, pending := f.use(name)
	if n == nil {
		return nil, extension.ErrFull
	}
	if pending != nil {
		waiting := f.waiting.Add(1)
		defer f.waiting.Add(-1)
		if waiting > int64(f.maxWaiting) {
			return nil, extension.ErrFull
		}
		select {
		case <-pending:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.addrs == nil {
		return nil, n.err
	}
	return n.addrs, nil
}

// use starts a lookup if one is due. It returns the name's entry, or nil if there is no room, and any lookup to wait for.
func (f *forward) use(name string) (n *forwardName, pending <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	n = f.entry(name, now)
	if n == nil {
		return nil, nil
	}
	n.used = now
	if n.lookup == nil && !now.Before(n.expires) && f.start(func(ctx context.Context) { f.lookUp(ctx, name, n) }) {
		n.lookup = make(chan struct{})
	}
	if n.addrs != nil {
		return n, nil
	}
	return n, n.lookup
}

// entry returns nil if the name is new and the cache is full.
func (f *forward) entry(name string, now time.Time) *forwardName {
	over := func(n *forwardName) bool { return n.lookup == nil && now.Sub(n.used) > f.idle }
	if n := f.names[name]; n != nil && !over(n) {
		return n
	}
	if len(f.names) >= f.maxNames {
		// Names that have no address give way too, or mistyped ones could keep out the rest.
		maps.DeleteFunc(f.names, func(_ string, n *forwardName) bool { return over(n) || n.lookup == nil && n.addrs == nil })
	}
	if len(f.names) >= f.maxNames {
		return nil
	}
	if f.names == nil {
		f.names = map[string]*forwardName{}
	}
	n := &forwardName{err: errNoAnswer}
	f.names[strings.Clone(name)] = n
	return n
}

func (f *forward) lookUp(ctx context.Context, name string, n *forwardName) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	var answer dns.Answer
	err := errNoAnswer
	defer func() { f.take(n, answer, err) }() // also after a panic in the embedder's resolver
	answer, err = f.lookup(ctx, name, f.family, f.resolver)
}

func (f *forward) take(n *forwardName, answer dns.Answer, err error) {
	if err == nil && len(answer.Addrs) == 0 {
		err = errNoAddresses
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lasts := min(f.refresh, f.minRefresh)
	if f.forgetsFailures && n.addrs == nil {
		lasts = 0
	}
	if err == nil {
		n.addrs, lasts = slices.Concat(answer.Addrs[:1], otherAddresses(answer.Addrs)), f.refresh
		if answer.TTL > 0 {
			lasts = max(answer.TTL, f.minRefresh)
		}
	}
	close(n.lookup)
	n.lookup, n.err, n.expires = nil, err, time.Now().Add(lasts)
}
