package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/hearth/hearth/internal/test/testcert"
)

// program prepares an outside program, which ends with the test, or skips the test if there is none.
func program(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skip(name + " is not installed")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func background(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
}

// withTLS is a filter chain's field, and offers both versions.
func withTLS() string {
	cert := testcert.NewCA().Issue("site.test")
	return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %stransport_sockets.tls.v3.DownstreamTlsContext,
  common_tls_context: {alpn_protocols: [h2, http/1.1], tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}}}`,
		extensions, cert.PEM, cert.KeyPEM)
}

// mirror answers with the request's body, once it has all of it.
func mirror(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, readAll(r.Body)) }

func TestCurl(t *testing.T) {
	t.Parallel()
	clusters, body := web(backend(t, mirror)), strings.Repeat("0123456789", 200_000)
	plain := "http://" + setup{manager: "proxy_100_continue: true, http_protocol_options: {accept_http_10: true}", clusters: clusters}.start(t).addr
	secure := "https://" + setup{chain: withTLS(), clusters: clusters}.start(t).addr
	for _, c := range []struct{ flags, url, version string }{
		{"--http1.0", plain, "1"},
		{"--http1.1 -H Expect:100-continue", plain, "1.1"},
		{"--http1.1 -H Transfer-Encoding:chunked", plain, "1.1"},
		{"--http2", plain, "1.1"}, // the upgrade to h2c is ignored
		{"--http2-prior-knowledge", plain, "2"},
		{"--http1.1", secure, "1.1"},
		{"--http2", secure, "2"},
	} {
		cmd := program(t, "curl", strings.Fields("-q -sSk --noproxy * --data-binary @- -w %{http_code}/%{http_version} "+c.flags+" "+c.url)...)
		cmd.Stdin = strings.NewReader(body)
		out, err := cmd.CombinedOutput()
		if rest, echoed := strings.CutPrefix(string(out), body); err != nil || !echoed || rest != "200/"+c.version {
			t.Errorf("%s %s: error %v, and output that ends in %q", c.flags, c.url, err, out[max(len(out)-80, 0):])
		}
	}
}

// A request passes Hearth, nginx and Hearth again, so that nginx is both a host and a client.
func TestNginx(t *testing.T) {
	t.Parallel()
	dir, body := t.TempDir(), strings.Repeat("0123456789", 50_000)
	inner := setup{clusters: web(backend(t, mirror))}.start(t)
	l := listen(t)
	addr := l.Addr().String()
	l.Close()
	var temporary string
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += fmt.Sprintf("%s_temp_path %s/%[1]s; ", kind, dir)
	}
	conf := filepath.Join(dir, "nginx.conf")
	must(t, os.WriteFile(conf, fmt.Appendf(nil, `daemon off; master_process off; pid %s/pid; error_log stderr; events {}
http { access_log off; %s upstream inner { server %s; keepalive 2; }
  server { listen %s; location / { proxy_pass http://inner; proxy_http_version 1.1; proxy_set_header Connection ""; } } }`,
		dir, temporary, inner.addr, addr), 0o600))
	background(t, program(t, "nginx", "-e", "stderr", "-c", conf))
	eventually(t, func() error {
		c, err := net.Dial("tcp", addr)
		if err == nil {
			c.Close()
		}
		return err
	})

	outer := setup{clusters: web(addr)}.start(t)
	for _, major := range []int{1, 2} {
		for _, sent := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} {
			resp, err := outer.client(major).Post(outer.url("/"), "text/plain", sent)
			equal(t, "echoed", whole(t, resp, err).body == body, true)
		}
	}
	inner.counts("http.test.downstream_cx_total", 1)
	outer.counts("cluster.web.upstream_cx_total", 1)
}

func TestChromium(t *testing.T) {
	t.Parallel()
	const page = `<script type=module>
const body = "x".repeat(300000)
const echoes = await Promise.all([1, 2, 3, 4].map(() => fetch("/mirror", {method: "POST", body}).then(r => r.text())))
const socket = new WebSocket(location.origin.replace("http", "ws") + "/socket")
const heard = await new Promise(done => {
  socket.onopen = () => socket.send("hello")
  socket.onmessage = m => done(m.data)
  socket.onerror = () => done("error")
})
const version = performance.getEntriesByType("navigation")[0].nextHopProtocol
fetch("/result", {method: "POST", body: [version, echoes.every(e => e == body), heard].join(" ")})
</script>`
	results, mux := make(chan string, 1), http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })
	mux.HandleFunc("/mirror", mirror)
	mux.Handle("/socket", websocket.Handler(func(c *websocket.Conn) { _, _ = io.Copy(c, c) }))
	mux.HandleFunc("/result", func(_ http.ResponseWriter, r *http.Request) { results <- readAll(r.Body) })
	f := setup{
		manager: "upgrade_configs: [{upgrade_type: websocket}], http2_protocol_options: {allow_connect: true}",
		chain:   withTLS(), clusters: web(backend(t, mux.ServeHTTP)),
	}.start(t)
	background(t, program(t, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--ignore-certificate-errors",
		"--disable-background-networking", "--disable-component-update", "--disable-crash-reporter",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+t.TempDir(), "https://"+f.addr))
	select {
	case got := <-results:
		equal(t, "the page's result", got, "h2 true hello")
	case <-time.After(4 * patience):
		t.Fatal("the page sent no result")
	}
	f.counts("http.test.downstream_rq_http1_total", 0) // so the WebSocket ran over HTTP/2 too
}
