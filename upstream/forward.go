package upstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	forwardv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/dns"
	"github.com/hearth/hearth/internal/optional"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// maxNameBytes is the longest name that DNS has.
const maxNameBytes = 254

// forward turns a request's authority into an address, for a dynamic forward proxy. The cluster then keeps a host for
// each address, as an ORIGINAL_DST cluster does. Requests drive all lookups, so an idle cluster makes none.
type forward struct {
	family                    dns.Family
	resolver                  *dns.Config
	refresh, minRefresh, idle time.Duration
	timeout                   time.Duration
	maxNames                  int
	port                      uint16 // for an authority that has none

	mu    sync.Mutex
	names map[string]*forwardName
}

// forwardName is what is known about one name. The forward's lock guards it.
type forwardName struct {
	addr          netip.Addr    // the last good answer, if there was one
	err           error         // of the last lookup
	used, expires time.Time     // when a request last asked, and when the next one starts a lookup
	lookup        chan struct{} // nil unless one is under way, and closed when that ends
}

func (v *Version) parseForward(c *forwardv3.ClusterConfig, r config.Report) {
	cache := c.GetDnsCacheConfig()
	if cache == nil && c.GetSubClustersConfig() == nil {
		r.Invalid("dns_cache_config", "is required")
	}
	f := &forward{
		family:     dns.ClusterFamily(cache.GetDnsLookupFamily()),
		resolver:   dns.ParseTyped(cache.GetTypedDnsResolverConfig(), r.At("dns_cache_config.typed_dns_resolver_config")),
		refresh:    optional.Duration(cache.GetDnsRefreshRate(), time.Minute),
		minRefresh: optional.Duration(cache.GetDnsMinRefreshRate(), 5*time.Second),
		idle:       optional.Duration(cache.GetHostTtl(), 5*time.Minute),
		timeout:    min(cmp.Or(optional.Duration(cache.GetDnsQueryTimeout(), 5*time.Second), lookupTimeout), lookupTimeout),
		maxNames:   int(cmp.Or(cache.GetMaxHosts().GetValue(), 1024)),
		port:       80,
	}
	if v.connector.socket.IsTLS() {
		f.port = 443
	}
	if !c.GetAllowInsecureClusterOptions() {
		v.http = v.http.WithAutoNames()
	}
	v.originalDst = &originalDst{forward: f, interval: max(f.idle, time.Millisecond), crowded: manyDestinations}
}

// pickForward waits for DNS if the request's name is new.
func (v *Version) pickForward(req *http.Request) (*Host, error) {
	if req == nil {
		return nil, fmt.Errorf("%w: a dynamic forward proxy takes only HTTP requests", ErrNoHealthyHost)
	}
	f, authority := v.originalDst.forward, url.URL{Host: req.Host}
	if authority.Host == "" && req.URL != nil {
		authority.Host = req.URL.Host
	}
	name := strings.ToLower(authority.Hostname())
	port, err := strconv.ParseUint(cmp.Or(authority.Port(), strconv.Itoa(int(f.port))), 10, 16)
	if err != nil || name == "" || len(name) > maxNameBytes {
		return nil, fmt.Errorf("%w: the request's authority is not a host and port", ErrNoHealthyHost)
	}
	addr, err := netip.ParseAddr(name)
	if err != nil {
		if addr, err = f.resolve(req.Context(), v.manager, name); err != nil {
			return nil, err
		}
	}
	return v.pickOriginalDst(netip.AddrPortFrom(addr, uint16(port)), nil), nil
}

// resolve answers from the cache. An expired address still serves while it is looked up again.
func (f *forward) resolve(ctx context.Context, m *Manager, name string) (netip.Addr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	n := f.entry(name, now)
	if n == nil {
		return netip.Addr{}, fmt.Errorf("%w: too many names in the DNS cache", ErrOverflow)
	}
	if n.used = now; n.lookup == nil && !now.Before(n.expires) {
		n.lookup = make(chan struct{})
		m.loop.Post(func() { m.loop.Go(func(ctx context.Context) { f.lookUp(ctx, m, name, n) }) })
	}
	if done := n.lookup; done != nil && !n.addr.IsValid() {
		var err error
		f.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-m.ctx.Done():
			err = pool.ErrClosed
		}
		if f.mu.Lock(); err != nil {
			return netip.Addr{}, fmt.Errorf("resolving %q: %w", name, err)
		}
	}
	if !n.addr.IsValid() {
		return netip.Addr{}, fmt.Errorf("%w: resolving %q: %w", ErrNoHealthyHost, name, n.err)
	}
	return n.addr, nil
}

// entry returns nil if the name is new and the cache is full.
func (f *forward) entry(name string, now time.Time) *forwardName {
	over := func(_ string, n *forwardName) bool { return n.lookup == nil && now.Sub(n.used) > f.idle }
	if n := f.names[name]; n != nil && !over(name, n) {
		return n
	}
	if len(f.names) >= f.maxNames {
		// Names that have no address give way too, or mistyped ones could keep out the rest.
		maps.DeleteFunc(f.names, func(name string, n *forwardName) bool { return over(name, n) || n.lookup == nil && !n.addr.IsValid() })
	}
	if len(f.names) >= f.maxNames {
		return nil
	}
	if f.names == nil {
		f.names = map[string]*forwardName{}
	}
	n := new(forwardName)
	f.names[strings.Clone(name)] = n
	return n
}

func (f *forward) lookUp(ctx context.Context, m *Manager, name string, n *forwardName) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	answer, err := m.options.Lookup(ctx, name, f.family, f.resolver)
	if err == nil && len(answer.Addrs) == 0 {
		err = errNoAddresses
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lasts := min(f.refresh, f.minRefresh)
	if n.err = err; err == nil {
		n.addr, lasts = answer.Addrs[0], f.refresh
		if answer.TTL > 0 {
			lasts = max(answer.TTL, f.minRefresh)
		}
	}
	close(n.lookup)
	n.lookup, n.expires = nil, time.Now().Add(lasts)
}
