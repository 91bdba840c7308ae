package lds_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/lds"
)

const anyPort = "127.0.0.1:0"

// occupy returns an address that another program listens on, and a way to free it.
func (r *rig) occupy() (address string, free func() error) {
	ln, err := net.Listen("tcp", anyPort)
	r.must(err)
	r.Cleanup(func() { ln.Close() })
	return ln.Addr().String(), ln.Close
}

func (r *rig) freeAddress() string {
	address, free := r.occupy()
	r.must(free())
	return address
}

// secured is the transport socket of a chain that takes its secrets from SDS, and waits for them for ever.
func secured(extra string) string {
	return `transport_socket: {name: tls, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext, common_tls_context: {
			tls_certificate_sds_secret_configs: [{name: identity, sds_config: {ads: {}, initial_fetch_timeout: 0s}}]` + extra + `}}}, `
}

func TestF17_ListenerThatFailedToOpenIsNotListed(t *testing.T) {
	r := newRig(t, defaults)
	taken, free := r.occupy()
	front, side := simple("front", taken, say("front")), simple("side", anyPort, say("side"))
	r.must(r.begin())
	r.nack("front.*cannot bind "+taken+".*address already in use", front, side)
	r.must(<-r.ready)
	equal(r, "states", r.states(), "front:error side:active")
	equal(r, "addresses of front", len(r.addresses("front")), 0)
	equal(r, "answer", r.probe(r.addresses("side")[0]), "side")

	r.must(free())
	r.ack(front, side)
	equal(r, "answer", r.probe(taken), "front")
}

func TestF17_StaticListenerThatFailedToOpenIsFatal(t *testing.T) {
	r := newRig(t, defaults)
	taken, _ := r.occupy()
	err := r.begin(simple("side", anyPort, say("side")), simple("front", taken, say("front")))
	r.matches(fmt.Sprint(err), "front.*cannot bind "+taken)
	equal(r, "the cause is EADDRINUSE", errors.Is(err, syscall.EADDRINUSE), true)
}

func TestF18_NothingIsActiveWhileASecretIsAwaited(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.must(r.begin())
		r.ack(simple("plain", one, say("plain")), simple("secure", two, secured("")+say("secure")))
		r.stat("listener_manager.total_listeners_warming", 2)
		equal(r, "states", r.states(), "plain:warming secure:warming")
		r.do(func() { r.matches(fmt.Sprint(r.env.Progress().Pending), "secure.*identity") })
		equal(r, "ready", len(r.ready), 0)
		equal(r, "answers", r.probe(one)+" "+r.probe(two), "refused refused")
		equal(r, "addresses of plain", len(r.addresses("plain")), 0)

		ca := testcert.NewCA()
		r.push(resource.SecretType, ca.Issue("web.test").Secret("identity"))
		r.must(<-r.ready)
		equal(r, "states", r.states(), "plain:active secure:active")
		secure := newClient(tls.Client(r.open(two), &tls.Config{RootCAs: ca.Pool(), ServerName: "web.test"}))
		equal(r, "answers", r.probe(one)+" "+secure.ask(""), "plain secure")
	})
}

func TestNoConnectionIsLostToUpdatesOrHandOvers(t *testing.T) {
	r := newRig(t, defaults)
	address := r.freeAddress()
	r.serve(simple("n0", address, say("ok")))
	var clients sync.WaitGroup
	var served atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for range 3 {
		clients.Go(func() {
			for ; ctx.Err() == nil; served.Add(1) {
				if got := r.probe(address); got != "ok" {
					t.Error("a connection was", got)
					return
				}
			}
		})
	}
	for i := range int64(30) { // in turn a new name, a new listener of the same name, and a new chain
		r.ack(listener(fmt.Sprint("n", i/3), address, "stat_prefix: s%d, filter_chains: [{name: c%d, %s}]", min(i%3, 1), i, say("ok")))
		r.eventually("traffic", func() bool { return served.Load() > 10*i })
	}
}

func TestChosenPortAndSocketOptions(t *testing.T) {
	r := newRig(t, defaults)
	r.serve(simple("front", anyPort, say("a")), simple("side", anyPort, say("side")))
	address := r.addresses("front")[0]
	r.ack(listener("front", anyPort, "stat_prefix: other, tcp_keepalive: {keepalive_time: 60}, filter_chains: [{%s}]", say("b")))
	equal(r, "answer on the same port", r.probe(address), "b")

	withOption := func(name int, text string) *listenerv3.Listener {
		return listener("front", address, "socket_options: [{level: %d, name: %d, int_value: 1}], filter_chains: [{%s}]", syscall.SOL_SOCKET, name, say(text))
	}
	address = r.freeAddress()
	r.ack(simple("front", address, say("c")))
	r.ack(withOption(syscall.SO_KEEPALIVE, "d"))
	r.nack("front.*socket option 9999", withOption(9999, "e"))
	equal(r, "answer", r.probe(address), "d")
}

func TestUnixSocket(t *testing.T) {
	dir, _ := os.MkdirTemp("", "lds") // t.TempDir can be too long for a socket
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "s")
	version := func(mode int) *listenerv3.Listener {
		return listener("front", anyPort, "additional_addresses: [{address: {pipe: {path: %q, mode: %d}}}], listener_filters: [%s], filter_chains: [{%s}]",
			path, mode, filter("tls_inspector"), say("a"))
	}
	r := newRig(t, defaults)
	r.serve(version(0o600))
	r.ack(version(0o660))
	info, err := os.Stat(path)
	r.must(err)
	equal(r, "mode", info.Mode().Perm(), 0o660)
	conn, err := net.Dial("unix", r.addresses("front")[1])
	r.must(err)
	defer conn.Close()
	equal(r, "type", newClient(conn).ask("type?"), "*net.UnixConn")
}

func TestInspectedSocketKeepsHalfClose(t *testing.T) {
	echo := func(*lds.FilterContext, *anypb.Any) (lds.Filter, error) {
		return func(ctx context.Context, c *lds.Conn) {
			fmt.Fprintf(c, "%T %v ", c.Conn, c.Protocols)
			_, _ = io.Copy(c, c)
			_ = c.CloseWrite()
			<-ctx.Done()
		}, nil
	}
	r := newRig(t, withCustom(echo))
	r.serve(listener("front", anyPort, "listener_filters: [%s, %s], filter_chains: [{filters: [%s]}]", filter("tls_inspector"), filter("http_inspector"), custom))
	c := r.open(r.addresses("front")[0])
	fmt.Fprint(c, "GET / HTTP/1.0\r\n\r\n")
	r.must(c.Conn.(*net.TCPConn).CloseWrite())
	got, err := io.ReadAll(c)
	r.must(err)
	equal(r, "echo", string(got), "*net.TCPConn [http/1.0] GET / HTTP/1.0\r\n\r\n")
}

func TestMutualTLSByServerName(t *testing.T) {
	r, ca := newRig(t, defaults), testcert.NewCA()
	r.publish(resource.SecretType, ca.Issue("a.web.test", "b.test").Secret("identity"), ca.Secret("trust"))
	mutual := strings.Replace(secured(", alpn_protocols: [h2], validation_context_sds_secret_config: {name: trust, sds_config: {ads: {}}}"),
		"common_tls_context", "require_client_certificate: true, common_tls_context", 1)
	r.serve(listener("front", anyPort, `stat_prefix: front, listener_filters: [%s], filter_chains: [{filter_chain_match: {server_names: ["*.web.test"]}, %s}]`,
		filter("tls_inspector"), mutual+say("a")))
	dial := func(name string, certs ...tls.Certificate) client {
		return newClient(tls.Client(r.open(r.addresses("front")[0]), &tls.Config{RootCAs: ca.Pool(), ServerName: name, Certificates: certs, NextProtos: []string{"x", "h2"}}))
	}
	me := ca.Issue("me.test").TLS()
	open := dial("A.web.test", me)
	equal(r, "state", open.ask("tls?"), "a.web.test [x h2] h2 [me.test] [a.web.test b.test]")
	equal(r, "with no certificate", dial("a.web.test").ask(""), "closed")
	equal(r, "with another name", dial("b.test", me).ask(""), "closed")
	r.stat("listener.front.ssl.connection_error", 1)
	r.stat("listener.front.no_filter_chain_match", 1)
	stranger := testcert.NewCA().Issue("me.test").TLS()
	equal(r, "with another authority", newClient(tls.Client(r.open(r.addresses("front")[0]), &tls.Config{
		RootCAs: ca.Pool(), ServerName: "a.web.test",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &stranger, nil },
	})).ask(""), "closed")
	for _, name := range []string{"fail_verify_no_cert", "fail_verify_error", "versions.TLSv1.3", "curves.X25519MLKEM768"} {
		r.stat("listener.front.ssl."+name, 1)
	}

	r.push(resource.SecretType, ca.Issue("a.web.test").Secret("identity"), ca.Secret("trust"))
	r.matches(dial("a.web.test", me).ask("tls?"), `\[a.web.test\]$`)
	equal(r, "draining after rotation", open.ask("draining?"), "false")
}
