package proxy_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
)

// eachTunnel runs a test with a tunnel through two proxies, for each kind of tunnel and each version between them.
// The host's end starts after the head.
func eachTunnel(t *testing.T, test func(t *testing.T, client, host *wire)) {
	const (
		manager = "upgrade_configs: [{upgrade_type: websocket}, {upgrade_type: CONNECT}], http2_protocol_options: {allow_connect: true}"
		connect = "{match: {connect_matcher: {}}, route: {cluster: web%s}}, " + toWeb
	)
	for kind, head := range map[string]string{
		"upgrade": request("GET", "/", "Connection: upgrade", "Upgrade: websocket"),
		"CONNECT": request("CONNECT", "site.test:443"),
	} {
		for hop, fields := range map[string]string{"HTTP1": "", "HTTP2": "http2_protocol_options: {allow_connect: true}"} {
			t.Run(kind+" over "+hop, func(t *testing.T) {
				l := listen(t)
				terminate := fmt.Sprintf(connect, ", upgrade_configs: [{upgrade_type: CONNECT, connect_config: {}}]")
				inner := setup{manager: manager, routes: terminate, clusters: web(l.Addr().String())}.start(t)
				outer := setup{manager: manager, routes: fmt.Sprintf(connect, ""), clusters: []string{cluster("web", fields, inner.addr)}}.start(t)
				client := outer.dial().send(head)
				c, err := l.Accept()
				must(t, err)
				defer c.Close()
				host, want := &wire{c, t, bufio.NewReader(c)}, "HTTP/1.1 200"
				if kind == "upgrade" {
					readHead(host.in)
					want = "HTTP/1.1 101"
					host.send(lines(want, "Connection: upgrade", "Upgrade: websocket"))
				}
				if got := strings.Join(readHead(client.in), "\n"); !strings.HasPrefix(got, want) {
					t.Fatalf("got %s, want %s", got, want)
				}
				test(t, client, host)
				for _, f := range []*front{inner, outer} {
					f.counts("http.test.downstream_rq_active", 0)
					f.counts("cluster.web.upstream_rq_active", 0)
				}
			})
		}
	}
}

func TestTunnelPassesEachHalfClose(t *testing.T) {
	eachTunnel(t, func(t *testing.T, client, host *wire) {
		must(t, client.send("question").CloseWrite())
		equal(t, "at the host", host.rest(), "question")
		must(t, host.send("answer").CloseWrite())
		equal(t, "at the client", client.rest(), "answer")
	})
}

func TestAbortedTunnelIsAbortedAtItsOtherEnd(t *testing.T) {
	abort := func(t *testing.T, from, to *wire) {
		from.send("part")
		_, err := io.ReadFull(to.in, make([]byte, len("part")))
		must(t, err)
		must(t, from.Conn.(*net.TCPConn).SetLinger(0))
		from.Close()
		if _, err := to.in.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %v, want a reset", err)
		}
	}
	t.Run("by the client", func(t *testing.T) { eachTunnel(t, abort) })
	t.Run("by the host", func(t *testing.T) {
		eachTunnel(t, func(t *testing.T, client, host *wire) { abort(t, host, client) })
	})
}
