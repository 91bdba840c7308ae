package upstream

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
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/dns"
	"github.com/hearth/hearth/internal/optional"
)

const (
	maxLookups    = 512         // under way at once, in all clusters
	lookupTimeout = time.Minute // a backstop: resolvers give up sooner
)

var errNoAddresses = errors.New("no addresses")

// resolving keeps the hosts of a STRICT_DNS or LOGICAL_DNS cluster current.
type resolving struct {
	logical, respectTTL, waitForWarm bool
	family                           dns.Family
	resolver                         *dns.Config
	refresh, minRefresh, jitter      time.Duration
	retryBase, retryMax              time.Duration // 0 to retry at the refresh rate

	// The loop owns the rest.
	targets []target
	started bool
	report  func(error) // nil once a lookup has succeeded
}

// target is one configured endpoint. If it is an IP address or a unix socket, it is its own answer.
type target struct {
	listing
	answers  []*assignment.Endpoint
	failures int // in a row
	timer    *loop.Timer
	cancel   context.CancelFunc
}

func legacyDNS(c *clusterv3.Cluster, r config.Report) *resolving {
	d := &resolving{
		logical:    c.GetType() == clusterv3.Cluster_LOGICAL_DNS,
		respectTTL: c.GetRespectDnsTtl(),
		family:     dns.ClusterFamily(c.GetDnsLookupFamily()),
		resolver:   dns.ParseCluster(c, r),
		refresh:    optional.Duration(c.GetDnsRefreshRate(), 5*time.Second),
		jitter:     optional.Duration(c.GetDnsJitter(), 0),
	}
	d.parseRetries(c.GetDnsFailureRefreshRate().GetBaseInterval(), c.GetDnsFailureRefreshRate().GetMaxInterval(), r)
	return d
}

func typedDNS(c *dnsv3.DnsCluster, r config.Report) *resolving {
	d := &resolving{
		logical:    c.GetAllAddressesInSingleEndpoint(),
		respectTTL: c.GetRespectDnsTtl(),
		family:     dns.TypedFamily(c.GetDnsLookupFamily()),
		resolver:   dns.ParseTyped(c.GetTypedDnsResolverConfig(), r.At("typed_dns_resolver_config")),
		refresh:    optional.Duration(c.GetDnsRefreshRate(), 5*time.Second),
		minRefresh: optional.Duration(c.GetDnsMinRefreshRate(), 0),
		jitter:     optional.Duration(c.GetDnsJitter(), 0),
	}
	d.parseRetries(c.GetDnsFailureRefreshRate().GetBaseInterval(), c.GetDnsFailureRefreshRate().GetMaxInterval(), r)
	return d
}

func (d *resolving) parseRetries(base, longest *durationpb.Duration, r config.Report) {
	d.retryBase = min(optional.Duration(base, 0), 365*24*time.Hour)
	if d.retryMax = optional.Duration(longest, 10*d.retryBase); d.retryMax < d.retryBase {
		r.Invalid("dns_failure_refresh_rate.max_interval", "is less than base_interval")
	}
}

func (v *Version) parseDNS(c *clusterv3.Cluster, d *resolving, r config.Report) {
	v.dns = d
	d.waitForWarm = c.GetWaitForWarmOnInit() == nil || c.GetWaitForWarmOnInit().GetValue()
	if v.parseEndpoints(c, assignment.AllowNames, r); v.assigned == nil {
		return
	}
	if d.logical {
		if len(v.assigned.Groups) != 1 || v.assigned.Len() != 1 {
			r.Invalid("load_assignment", "a LOGICAL_DNS cluster needs one locality with one endpoint")
			return
		}
		v.assigned.Groups[0].Priority = 0 // nobody else has seen this assignment yet
	}
	for l := range numbered(v.assigned) {
		t := target{listing: l}
		switch address := l.endpoint.Address; {
		case address.IsUnix():
			t.answers = append(t.answers, l.endpoint)
		case !address.IsName():
			t.answers = append(t.answers, l.endpoint.Resolved(address))
		}
		d.targets = append(d.targets, t)
	}
}

// NeedsDNS reports whether the cluster has names to resolve.
func (v *Version) NeedsDNS() bool {
	return v.dns != nil && slices.ContainsFunc(v.dns.targets, func(t target) bool { return t.endpoint.Address.IsName() })
}

// Resolve starts DNS, and calls report with the result of each lookup until the first success. If warming need not
// wait, report gets nil before Resolve returns.
func (v *Version) Resolve(report func(error)) {
	if !v.open() {
		return
	}
	v.startDNS()
	if v.NeedsDNS() && v.dns.waitForWarm {
		v.dns.report = report
	} else {
		report(nil)
	}
}

func (v *Version) startDNS() {
	if v.dns == nil || v.dns.started {
		return
	}
	v.dns.started = true
	for i := range v.dns.targets {
		if t := &v.dns.targets[i]; t.endpoint.Address.IsName() {
			v.lookUp(t)
		}
	}
}

func (v *Version) stopDNS() {
	if v.dns == nil {
		return
	}
	for _, t := range v.dns.targets {
		t.timer.Stop()
		if t.cancel != nil {
			t.cancel()
		}
	}
}

func (v *Version) lookUp(t *target) {
	m, name := v.manager, t.endpoint.Address.Host()
	v.cluster.count().lookups.attempts++
	ctx, cancel := context.WithCancel(context.Background())
	t.cancel = cancel
	m.loop.Go(func(running context.Context) {
		defer context.AfterFunc(running, cancel)()
		defer cancel()
		select {
		case m.lookups <- struct{}{}:
			defer func() { <-m.lookups }()
		case <-ctx.Done():
			return
		}
		ctx, stop := context.WithTimeout(ctx, lookupTimeout)
		defer stop()
		answer, err := m.options.Lookup(ctx, name, v.dns.family, v.dns.resolver)
		m.loop.Post(func() { v.resolved(t, answer, err) })
	})
}

// resolved takes the result of a lookup. An error leaves the hosts as they are; an empty answer removes them.
func (v *Version) resolved(t *target, answer dns.Answer, err error) {
	if v.closed {
		return
	}
	d, counts := v.dns, &v.cluster.count().lookups
	if err == nil && d.logical && len(answer.Addrs) == 0 {
		err = errNoAddresses
	}
	var wait time.Duration
	if err != nil {
		err = fmt.Errorf("resolving %q: %w", t.endpoint.Address.Host(), err)
		counts.failures++
		if t.failures++; t.failures == 1 {
			v.manager.options.Logger.Warn("DNS lookup failed", "cluster", v.name, "error", err)
		}
		wait = d.afterFailure(t.failures)
	} else {
		counts.successes++
		t.failures = 0
		v.takeAnswer(t, answer.Addrs)
		wait = d.afterAnswer(answer)
	}
	t.timer = v.manager.loop.AfterFunc(max(wait, time.Millisecond), func() { v.lookUp(t) })

	if report := d.report; report != nil {
		if err == nil {
			d.report = nil
		}
		report(err)
	}
}

func (d *resolving) afterAnswer(answer dns.Answer) time.Duration {
	wait := d.refresh
	if d.respectTTL && answer.TTL > 0 && len(answer.Addrs) > 0 {
		wait = max(answer.TTL, d.minRefresh)
	}
	return wait + rand.N(d.jitter+1)
}

// afterFailure is Envoy's backoff: a random time below a ceiling that doubles with each failure.
func (d *resolving) afterFailure(failures int) time.Duration {
	if d.retryBase == 0 {
		return d.refresh
	}
	ceiling := d.retryBase
	for i := 1; i < failures && ceiling < d.retryMax; i++ {
		ceiling *= 2
	}
	return rand.N(min(ceiling, d.retryMax))
}

func (v *Version) takeAnswer(t *target, addrs []netip.Addr) {
	if len(addrs) == 0 {
		v.cluster.updates.empty++
	}
	if v.dns.logical {
		addrs = addrs[:1]
	}
	listed := make(map[assignment.Address]bool, len(addrs))
	answers := make([]*assignment.Endpoint, 0, len(addrs))
	for _, ip := range addrs {
		if address := assignment.IPAddress(netip.AddrPortFrom(ip, t.endpoint.Address.Port())); !listed[address] {
			listed[address] = true
			answers = append(answers, t.endpoint.Resolved(address))
		}
	}
	// Servers rotate their records, so another order is no change.
	if len(answers) == len(t.answers) && !slices.ContainsFunc(t.answers, func(e *assignment.Endpoint) bool { return !listed[e.Address] }) {
		v.cluster.updates.noRebuild++
		return
	}
	t.answers = answers
	v.applyAnswers()
}

func (v *Version) applyAnswers() {
	var all []listing
	for _, t := range v.dns.targets {
		for _, e := range t.answers {
			all = append(all, listing{e, t.group, t.origin})
		}
	}
	v.reconcile(len(all), slices.Values(all))
}
