package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/miekg/dns"

	"github.com/hearth/hearth/server"
)

func TestHostsFromSRVRecords(t *testing.T) {
	var zone atomic.Pointer[[]string]
	socket, started := must(net.ListenPacket("udp", "127.0.0.1:0")), make(chan struct{})
	names := &dns.Server{PacketConn: socket, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(m), m.Question[0]
		for _, line := range *zone.Load() {
			if line == question.Name+" fails" {
				reply.Rcode = dns.RcodeServerFailure
			} else if record, err := dns.NewRR(line); err == nil && record.Header().Name == question.Name && record.Header().Rrtype == question.Qtype {
				reply.Answer = append(reply.Answer, record)
			}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = names.ActivateAndServe() }()
	<-started
	defer func() { _ = names.Shutdown() }()

	srv := must(server.New(&server.Bootstrap{Config: new(bootstrapv3.Bootstrap)}, server.Options{
		Logger: slog.New(slog.DiscardHandler), Dial: onlyDial(socket.LocalAddr().String()),
	}))
	defer srv.Close()
	wantErr(t, srv.Start(t.Context()))
	set := func(fields string) error {
		return srv.SetCluster(parse(new(clusterv3.Cluster), `name: db,
			load_assignment: {cluster_name: db, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: _db._tcp.shop.test, port_value: 0}}}}]}]},
			cluster_type: {name: srv, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/hearth.upstream.v1.SrvCluster,
			value: {%s, dns_lookup_family: V4_ONLY, typed_dns_resolver_config: {name: cares, typed_config: {
				"@type": type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig, dns_resolver_options: {no_default_search_domain: true},
				resolvers: [{socket_address: {address: 127.0.0.1, port_value: %d}}]}}}}}`, fields, socket.LocalAddr().(*net.UDPAddr).Port))
	}
	await := func(want ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var got []string
		for hosts := range srv.Cluster("db").Watch(ctx) {
			got = nil
			for _, s := range hosts {
				got = append(got, fmt.Sprintf("%s %s priority %d weight %d", s.Host.Hostname(), s.Host.Addr(), s.Priority, s.Weight))
			}
			if slices.Equal(got, want) {
				return
			}
		}
		t.Fatalf("the hosts are\n%s", strings.Join(got, "\n"))
	}
	const service = "_db._tcp.shop.test. SRV "

	zone.Store(&[]string{
		service + "30 0 3 c.test.", service + "10 1 2 b.test.", service + "10 3 1 a.test.",
		"a.test. A 127.0.0.1", "a.test. A 127.0.0.2", "b.test. A 127.0.0.3", "c.test. A 127.0.0.4",
	})
	mentions(t, fmt.Sprint(set("dns_refesh_rate: 1s")), "dns_refesh_rate")
	wantErr(t, set("dns_refresh_rate: 0.01s"))
	await("a.test 127.0.0.1:1 priority 0 weight 24", "a.test 127.0.0.2:1 priority 0 weight 24", "b.test 127.0.0.3:2 priority 0 weight 16",
		"c.test 127.0.0.4:3 priority 1 weight 1")

	zone.Store(&[]string{service + "10 1 2 b.test.", service + "10 1 4 d.test.", "b.test. fails", "d.test. A 127.0.0.5"})
	await("b.test 127.0.0.3:2 priority 0 weight 16", "d.test 127.0.0.5:4 priority 0 weight 16")

	zone.Store(&[]string{service + "0 0 0 ."})
	await()
}

// onlyDial lets a server reach one address.
func onlyDial(allowed string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != allowed {
			return nil, fmt.Errorf("the test may not dial %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
}
