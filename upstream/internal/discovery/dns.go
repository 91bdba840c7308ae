package discovery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/dns"
)

const (
	maxLookups    = 512         // under way at once, in all clusters
	lookupTimeout = time.Minute // a backstop: resolvers give up sooner
)

var errNoAddresses = errors.New("no addresses")

// Lookup resolves a name. One without addresses is an empty answer, not an error.
type Lookup func(ctx context.Context, name string, family dns.Family, config *dns.Config) (dns.Answer, error)

// DNS builds the clusters of one server that resolve names.
type DNS struct {
	lookup Lookup
	tokens chan struct{} // holds one for each lookup under way
}

// NewDNS returns the cluster types that use lookup.
func NewDNS(lookup Lookup) *DNS { return &DNS{lookup, make(chan struct{}, maxLookups)} }

// resolving is the settings of a STRICT_DNS or LOGICAL_DNS cluster.
type resolving struct {
	*DNS
	logical, respectTTL         bool
	family                      dns.Family
	resolver                    *dns.Config
	refresh, minRefresh, jitter time.Duration
	retryBase, retryMax         time.Duration // 0 to retry at the refresh rate
}

// Older builds a cluster of type STRICT_DNS or LOGICAL_DNS.
func (d *DNS) Older(x extension.Context, r config.Report) extension.Source {
	c := x.Cluster
	s := &resolving{
		DNS:     d,
		logical: c.GetType() == clusterv3.Cluster_LOGICAL_DNS, family: dns.ClusterFamily(c.GetDnsLookupFamily()), resolver: dns.ParseCluster(c, r),
	}
	s.parseTimes(c, c.GetDnsFailureRefreshRate(), r)
	return s.source(x.Endpoints, r)
}

// Typed builds a cluster of type envoy.cluster.dns.
func (d *DNS) Typed(x extension.Context, r config.Report) extension.Source {
	return d.parseTyped(x.Config, r).source(x.Endpoints, r)
}

func (d *DNS) parseTyped(typed *anypb.Any, r config.Report) *resolving {
	var m dnsv3.DnsCluster
	r.Unpack(typed, &m)
	s := &resolving{
		DNS:        d,
		logical:    m.GetAllAddressesInSingleEndpoint(),
		family:     dns.TypedFamily(m.GetDnsLookupFamily()),
		resolver:   dns.ParseTyped(m.GetTypedDnsResolverConfig(), r.At("typed_dns_resolver_config")),
		minRefresh: r.Duration("dns_min_refresh_rate", m.GetDnsMinRefreshRate(), 0),
	}
	s.parseTimes(&m, m.GetDnsFailureRefreshRate(), r)
	return s
}

// What the older and the typed messages have in common.
type (
	refreshMessage interface {
		GetRespectDnsTtl() bool
		GetDnsRefreshRate() *durationpb.Duration
		GetDnsJitter() *durationpb.Duration
	}
	retryMessage interface {
		GetBaseInterval() *durationpb.Duration
		GetMaxInterval() *durationpb.Duration
	}
)

func (s *resolving) parseTimes(m refreshMessage, retry retryMessage, r config.Report) {
	s.respectTTL = m.GetRespectDnsTtl()
	s.refresh = r.Duration("dns_refresh_rate", m.GetDnsRefreshRate(), 5*time.Second)
	s.jitter = r.Duration("dns_jitter", m.GetDnsJitter(), 0)
	s.retryBase = min(r.Duration("dns_failure_refresh_rate.base_interval", retry.GetBaseInterval(), 0), 365*24*time.Hour)
	s.retryMax = r.Duration("dns_failure_refresh_rate.max_interval", retry.GetMaxInterval(), 10*s.retryBase)
	if s.retryMax < s.retryBase {
		r.Invalid("dns_failure_refresh_rate.max_interval", "is less than base_interval")
	}
}

// source has a part for each endpoint. An IP address or a unix socket is its own answer.
func (s *resolving) source(listed *assignment.Assignment, r config.Report) extension.Source {
	source := extension.Watched{What: "DNS"}
	if s.logical && (len(listed.Groups) != 1 || listed.Len() != 1) {
		r.Invalid("", "the load_assignment of a LOGICAL_DNS cluster needs one locality with one endpoint")
		return source
	}
	for group, endpoint := range listed.All() {
		t := &target{resolving: s, policy: listed.Policy, group: *group, endpoint: endpoint}
		if s.logical {
			source.Logical, t.group.Priority = endpoint.Address.String(), 0
		}
		var part extension.Part
		switch address := endpoint.Address; {
		case address.IsName():
			part.Watch = t.watch
		case address.IsUnix():
			part.Fixed = t.assign([]assignment.Endpoint{*endpoint})
		default:
			part.Fixed = t.assign([]assignment.Endpoint{*endpoint.Resolved(address)})
		}
		source.Parts = append(source.Parts, part)
	}
	return source
}

// target is one configured endpoint.
type target struct {
	*resolving
	policy   assignment.Policy
	group    assignment.Group
	endpoint *assignment.Endpoint
	failures int // in a row
}

func (t *target) assign(endpoints []assignment.Endpoint) *assignment.Assignment {
	group := t.group
	group.Endpoints = endpoints
	return &assignment.Assignment{Policy: t.policy, Groups: []assignment.Group{group}}
}

// watch makes one lookup. An error leaves the hosts as they are; an empty answer removes them.
func (t *target) watch(ctx context.Context, set func(*assignment.Assignment) error) (time.Duration, error) {
	answer, err := t.ask(ctx)
	if err != nil {
		t.failures++
		return max(t.afterFailure(t.failures), time.Millisecond), fmt.Errorf("resolving %q: %w", t.endpoint.Address.Host(), err)
	}
	t.failures = 0
	addrs, others := distinct(answer.Addrs), []netip.Addr(nil)
	if t.logical {
		addrs, others = answer.Addrs[:1], otherAddresses(answer.Addrs)
	}
	endpoints := make([]assignment.Endpoint, len(addrs))
	for i, ip := range addrs {
		endpoints[i] = *t.endpoint.Resolved(assignment.IPAddress(netip.AddrPortFrom(ip, t.endpoint.Address.Port())))
		endpoints[i].SetAdditionalAddresses(atPort(others, t.endpoint.Address.Port()))
	}
	return max(t.afterAnswer(answer), time.Millisecond), set(t.assign(endpoints))
}

// distinct sorts addresses. Servers rotate their records, and another order must be no change.
func distinct(addrs []netip.Addr) []netip.Addr {
	addrs = slices.Clone(addrs)
	order.Sort(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// otherAddresses returns those of an answer beside its first.
func otherAddresses(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(distinct(addrs), func(a netip.Addr) bool { return a == addrs[0] })
}

func atPort(addrs []netip.Addr, port uint16) (list []netip.AddrPort) {
	for _, a := range addrs {
		list = append(list, netip.AddrPortFrom(a, port))
	}
	return list
}

// limited makes one lookup, within the limits on their number and time. A panic of the embedder's resolver fails it.
func limited[T any](ctx context.Context, d *DNS, lookup func(context.Context) (T, error)) (none T, err error) {
	select {
	case d.tokens <- struct{}{}:
		defer func() { <-d.tokens }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return guard.Call(func() (T, error) { return lookup(ctx) })
}

func (t *target) ask(ctx context.Context) (dns.Answer, error) {
	answer, err := limited(ctx, t.DNS, func(ctx context.Context) (dns.Answer, error) {
		return t.lookup(ctx, t.endpoint.Address.Host(), t.family, t.resolver)
	})
	if err == nil && t.logical && len(answer.Addrs) == 0 {
		err = errNoAddresses
	}
	return answer, err
}

func (s *resolving) afterAnswer(answer dns.Answer) time.Duration {
	wait := s.refresh
	if s.respectTTL && answer.TTL > 0 && len(answer.Addrs) > 0 {
		wait = max(answer.TTL, s.minRefresh)
	}
	return wait + rand.N(s.jitter+1)
}

func (s *resolving) afterFailure(failures int) time.Duration {
	if s.retryBase == 0 {
		return s.refresh
	}
	return backoff.Policy{Base: s.retryBase, Max: s.retryMax}.Delay(failures)
}
