package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	miekg "github.com/miekg/dns"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// zone is a resolver for synctest. A name that was never set fails.
type zone struct{ answers sync.Map }

func (z *zone) set(name string, ttl time.Duration, ips ...string) {
	answer := dns.Answer{TTL: ttl}
	for _, ip := range ips {
		answer.Addrs = append(answer.Addrs, netip.MustParseAddr(ip))
	}
	z.answers.Store(name, answer)
}

func (z *zone) lookup(_ context.Context, name string) ([]netip.Addr, time.Duration, error) {
	stored, _ := z.answers.Load(name)
	if answer, ok := stored.(dns.Answer); ok {
		return answer.Addrs, answer.TTL, nil
	}
	return nil, 0, errors.New("server failure")
}

// servedByRealDNS serves a STRICT_DNS cluster "red" with two hosts. Storing nil makes its server fall silent.
func servedByRealDNS(t *testing.T) (rig, *atomic.Pointer[[]string]) {
	t.Helper()
	records := new(atomic.Pointer[[]string])
	records.Store(&[]string{a, b})
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	must(t, err)
	started := make(chan struct{})
	server := &miekg.Server{PacketConn: socket, NotifyStartedFunc: func() { close(started) }}
	server.Handler = miekg.HandlerFunc(func(w miekg.ResponseWriter, q *miekg.Msg) {
		if ips := records.Load(); ips != nil {
			reply := new(miekg.Msg).SetReply(q)
			reply.RecursionAvailable = true
			for _, ip := range *ips {
				header := miekg.RR_Header{Name: q.Question[0].Name, Rrtype: miekg.TypeA, Class: miekg.ClassINET}
				reply.Answer = append(reply.Answer, &miekg.A{Hdr: header, A: net.ParseIP(ip)})
			}
			_ = w.WriteMsg(reply)
		}
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })

	resolver := dns.New(dns.Options{})
	r := newRig(t, ManagerOptions{})
	r.builtIn = builtIn(Discovery{}, resolvers{names: func(ctx context.Context, name string, f dns.Family, c *dns.Config) (dns.Answer, error) {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		return resolver.Lookup(ctx, name, f, c)
	}})
	port := netip.MustParseAddrPort(socket.LocalAddr().String()).Port()
	r.serve("red", "type: STRICT_DNS, dns_refresh_rate: 0.01s, dns_lookup_family: V4_ONLY", static(at("red.test.")),
		fmt.Sprintf("dns_resolvers: [{socket_address: {address: 127.0.0.1, port_value: %d}}]", port))
	eventually(t, "two hosts", func() bool { return len(r.Cluster("red").Hosts()) == 2 })
	return r, records
}

func TestF20_DNSTimeoutKeepsHosts(t *testing.T) {
	r, records := servedByRealDNS(t)
	records.Store(nil)
	failures := r.stat("red", "update_failure")
	eventually(t, "a retried failure", func() bool { return r.stat("red", "update_failure") >= failures+2 })
	r.wantPicks("red", a, b)
}

func TestF21_EmptyDNSAnswerRemovesHosts(t *testing.T) {
	r, records := servedByRealDNS(t)
	records.Store(new([]string))
	eventually(t, "an empty answer", func() bool { return r.stat("red", "update_empty") > 0 })
	r.wantPicks("red")
}

func withZone(t *testing.T, test func(t *testing.T, r rig, z *zone)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		z := new(zone)
		test(t, newRig(t, ManagerOptions{Resolve: z.lookup}), z)
	})
}

func TestStrictDNS(t *testing.T) {
	withZone(t, func(t *testing.T, r rig, z *zone) {
		z.set("one.test", time.Minute, a, b, a)
		z.set("two.test", time.Minute, b)
		r.serve("web", "type: STRICT_DNS, respect_dns_ttl: true", static(at("one.test", "load_balancing_weight: 3"), at("two.test"), at(c)))
		pass(0)
		var got []string
		for _, h := range r.Cluster("web").Hosts() {
			got = append(got, fmt.Sprint(h.Host.Hostname(), " ", h.Host.Addr(), " ", h.Weight))
		}
		wantEqual(t, "hosts", got, []string{"one.test 10.0.0.1:80 3", "one.test 10.0.0.2:80 3", "two.test 10.0.0.2:80 1", "10.0.0.3 10.0.0.3:80 1"})

		z.set("one.test", 0, b, a)
		pass(59 * time.Second)
		r.wantStats("web", counts{"update_attempt": 2})
		pass(7 * time.Second) // without a TTL the refresh rate applies
		r.wantStats("web", counts{"update_attempt": 5, "update_no_rebuild": 3})
	})
}

func TestLogicalDNSKeepsOneHost(t *testing.T) {
	withZone(t, func(t *testing.T, r rig, z *zone) {
		z.set("one.test", 0, a, b)
		r.serve("web", static(at("one.test")), `cluster_type: {name: envoy.cluster.dns, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster, all_addresses_in_single_endpoint: true, dns_refresh_rate: 1s}}`)
		pass(0)
		r.wantPicks("web", a)
		host := r.Cluster("web").Hosts()[0].Host
		z.set("one.test", 0, c)
		pass(time.Second)
		z.set("one.test", 0)
		pass(time.Second)
		r.wantPicks("web", c)
		r.wantStats("web", counts{"update_failure": 1, "membership_change": 1})
		wantEqual(t, "same host", r.Cluster("web").Hosts()[0].Host == host, true)
	})
}

func TestResolveReportsUntilTheFirstSuccess(t *testing.T) {
	withZone(t, func(t *testing.T, r rig, z *zone) {
		var failed []bool
		report := func(err error) { failed = append(failed, err != nil) }
		v := r.build("web", "type: STRICT_DNS", static(at("one.test")))
		r.loop.Do(func() { v.Discover(report) })
		pass(6 * time.Second)
		z.set("one.test", 0, a)
		pass(time.Minute)
		eager := r.build("eager", "type: STRICT_DNS, wait_for_warm_on_init: false", static(at("never.test")))
		what, _ := eager.Discovery()
		wantEqual(t, "what an eager cluster waits for", what, "")
		r.loop.Do(func() { wantEqual(t, "failures reported", failed, []bool{true, true, false}) })
	})
}

func TestDNSBackoffStaysBelowItsCeiling(t *testing.T) {
	withZone(t, func(t *testing.T, r rig, _ *zone) {
		r.serve("web", "type: STRICT_DNS, dns_refresh_rate: 1s, dns_failure_refresh_rate: {base_interval: 1s, max_interval: 10s}", static(at("one.test")))
		pass(1000 * time.Second)
		if n := r.stat("web", "update_failure"); n < 150 || n > 270 {
			t.Errorf("%d lookups in 1000 s, want one in about 5 s", n)
		}
	})
}

func TestDNSClusterIsWarmWhenAllNamesHaveAnswered(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		z := new(zone)
		z.set("gone.test", 0)
		z.set("slow.test", 0, a)
		r := newRig(t, ManagerOptions{Resolve: func(ctx context.Context, name string) ([]netip.Addr, time.Duration, error) {
			if name == "slow.test" {
				time.Sleep(time.Second)
			}
			return z.lookup(ctx, name)
		}})
		for other, wantErr := range map[string]bool{"gone.test": false, "broken.test": true} {
			v, start, reports := r.build("web", "type: STRICT_DNS", static(at(other), at("slow.test"))), time.Now(), make(chan error, 1)
			r.loop.Do(func() { v.Discover(func(err error) { reports <- err }) })
			wantEqual(t, "an error beside "+other, <-reports != nil, wantErr)
			wantEqual(t, "time to the report", time.Since(start), time.Second)
			wantEqual(t, "hosts", len(v.members()), 1)
			r.loop.Do(v.Close)
		}
	})
}

func TestRotatingAnswersLeaveTheThresholdsOfChecks(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		n, ips := new(network), []string{a, b}
		var turn atomic.Int32
		r := newRig(t, ManagerOptions{Dial: n.dial, Resolve: func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			return []netip.Addr{netip.MustParseAddr(ips[turn.Add(1)%2])}, 0, nil
		}})
		r.serve("web", "type: LOGICAL_DNS", static(at("one.test")), `health_checks: [{timeout: 1s, interval: 10s, no_traffic_interval: 10s,
			unhealthy_threshold: 3, healthy_threshold: 2, tcp_health_check: {}}]`)
		pass(time.Second)
		for _, step := range []struct {
			hosts   state
			healthy uint64
		}{{refusing, 1}, {refusing, 1}, {refusing, 0}, {up, 0}, {up, 1}} {
			n.set(a, step.hosts)
			n.set(b, step.hosts)
			pass(10 * time.Second)
			r.wantStats("web", counts{"membership_healthy": step.healthy})
		}
		r.wantStats("web", counts{"health_check.attempt": 6})
	})
}
