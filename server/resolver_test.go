package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"github.com/miekg/dns"

	"github.com/hearth/hearth/server"
)

func TestClustersUseTheResolverOfTheBootstrap(t *testing.T) {
	socket, started := must(net.ListenPacket("udp", "127.0.0.1:0")), make(chan struct{})
	names := &dns.Server{PacketConn: socket, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) {
		reply := new(dns.Msg).SetReply(m)
		reply.Answer = []dns.RR{must(dns.NewRR("db.test. A 127.0.0.7"))}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = names.ActivateAndServe() }()
	<-started
	defer func() { _ = names.Shutdown() }()

	boot := parse(new(bootstrapv3.Bootstrap), fmt.Sprintf(`dns_resolution_config: {dns_resolver_options: {no_default_search_domain: true},
		resolvers: [{socket_address: {address: 127.0.0.1, port_value: %d}}]},
		static_resources: {clusters: [{name: db, type: STRICT_DNS, dns_lookup_family: V4_ONLY, load_assignment: {cluster_name: db,
		endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: db.test, port_value: 80}}}}]}]}}]}`,
		socket.LocalAddr().(*net.UDPAddr).Port))
	srv := must(server.New(&server.Bootstrap{Config: boot}, server.Options{
		Logger: slog.New(slog.DiscardHandler), Dial: onlyDial(socket.LocalAddr().String()),
	}))
	defer srv.Close()
	wantErr(t, srv.Start(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for hosts := range srv.Cluster("db").Watch(ctx) {
		for _, s := range hosts {
			if fmt.Sprint(s.Host.Addr()) == "127.0.0.7:80" {
				return
			}
		}
	}
	t.Fatal("the cluster did not get the address that the bootstrap's resolver has")
}
