package proxy_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"testing"
)

// connectProxy takes CONNECT for db.test:1 with a token, and sends that to the address.
func connectProxy(t testing.TB, action, clusterFields, addr string) *front {
	return setup{
		manager: "http2_protocol_options: {allow_connect: true}",
		routes: `{match: {connect_matcher: {}, headers: [{name: ":authority", string_match: {exact: "db.test:1"}}, {name: x-token}]},
			route: {cluster: web, upgrade_configs: [{` + list("upgrade_type: CONNECT", action) + `}]}}`,
		clusters: []string{cluster("web", clusterFields, addr)},
	}.start(t)
}

func tunnelling(t testing.TB, hostname, clusterFields, addr string) *front {
	return setup{
		tcp:      `cluster: web, tunneling_config: {hostname: "` + hostname + `", headers_to_add: [{header: {key: x-token, value: "1"}}]}`,
		clusters: []string{cluster("web", clusterFields, addr)},
	}.start(t)
}

// A connection goes through tcp_proxy, a proxy that passes CONNECT on, and one that terminates it.
func TestTunnelsKeepHalfClosesAndAborts(t *testing.T) {
	for _, fields := range []string{"", useHTTP2} {
		service := tcpBackend(t, func(c *net.TCPConn) {
			text := readAll(c)
			if text == "abort" {
				_ = c.SetLinger(0)
				return
			}
			fmt.Fprint(c, "got ", text)
		})
		last := connectProxy(t, "connect_config: {}", "", service)
		middle := connectProxy(t, "", fields, last.addr)
		first := tunnelling(t, "db.test:1", fields, middle.addr)

		w := first.dial()
		must(t, w.send("hello").CloseWrite())
		equal(t, "answer", w.rest(), "got hello")
		w = first.dial()
		must(t, w.send("abort").CloseWrite())
		if _, err := w.in.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%q: an abort arrived as %v", fields, err)
		}
		for _, f := range []*front{first, middle} {
			f.counts("cluster.web.upstream_rq_active", 0)
		}
	}
}

func TestRefusedTunnelCarriesNothing(t *testing.T) {
	addr := backend(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusForbidden) })
	for _, hostname := range []string{"db.test:1", "%REQUESTED_SERVER_NAME%"} {
		f := tunnelling(t, hostname, "", addr)
		equal(t, hostname, f.dial().rest(), "")
		f.counts("cluster.web.upstream_rq_active", 0)
	}
}

func TestConnectNeedsItsRouteAndUpgrade(t *testing.T) {
	const head = "CONNECT db.test:1 HTTP/1.1\r\nHost: db.test:1\r\n\r\n"
	equal(t, "no route", setup{}.start(t).dial().send(head).answer().StatusCode, 404)
	equal(t, "not enabled", setup{routes: "{match: {connect_matcher: {}}, route: {cluster: web}}"}.start(t).dial().send(head).answer().StatusCode, 403)
}
