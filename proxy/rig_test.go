package proxy_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience   = 30 * time.Second
	extensions = "type.googleapis.com/envoy.extensions."
	router     = `{name: router, typed_config: {"@type": ` + extensions + `filters.http.router.v3.Router}}`
	toWeb      = `{match: {prefix: /}, route: {cluster: web}}`
	useHTTP2   = `http2_protocol_options: {}`
)

// setup describes a server with one listener. Its strings are YAML in flow style.
type setup struct {
	manager string // fields of the connection manager
	filters string // HTTP filters before the router
	table   string // fields of the route table
	host    string // fields of its one virtual host
	routes  string // toWeb if empty
	tcp     string // fields of a tcp_proxy, which then replaces all the above
	chain   string // fields of the filter chain
	extra   string // one field of the bootstrap

	clusters  []string
	options   proxy.Options
	skip      []string
	onAttempt func(upstream.Attempt)
	policies  map[string]upstream.Policy
	wrap      func(lds.Factory) lds.Factory // is put around each network filter
}

func list(items ...string) string {
	var given []string
	for _, item := range items {
		if item != "" {
			given = append(given, item)
		}
	}
	return strings.Join(given, ", ")
}

func (s setup) bootstrap(t testing.TB) *server.Bootstrap {
	t.Helper()
	host := list(`name: all, domains: ["*"]`, s.host, "routes: ["+cmp.Or(s.routes, toWeb)+"]")
	filter := list(`"@type": `+extensions+`filters.network.http_connection_manager.v3.HttpConnectionManager`, s.manager,
		"http_filters: ["+list(s.filters, router)+"]", "route_config: {"+list(s.table, "virtual_hosts: [{"+host+"}]")+"}")
	if s.tcp != "" {
		filter = list(`"@type": `+extensions+`filters.network.tcp_proxy.v3.TcpProxy`, s.tcp)
	}
	boot := new(server.Bootstrap)
	must(t, boot.Merge("test.yaml", fmt.Appendf(nil, `static_resources: {clusters: [%s], listeners: [{name: front,
  address: {socket_address: {address: 127.0.0.1, port_value: 0}}, filter_chains: [{%s}]}]}`,
		list(s.clusters...), list(s.chain, "filters: [{name: main, typed_config: {stat_prefix: test, "+filter+"}}]"))))
	if s.extra != "" {
		must(t, boot.Merge("extra.yaml", []byte(s.extra)))
	}
	return boot
}

func (s setup) serverOptions() server.Options {
	filters := proxy.Filters(s.options)
	if s.wrap != nil {
		for name, factory := range filters {
			filters[name] = s.wrap(factory)
		}
	}
	return server.Options{Filters: filters, SkipFilters: s.skip, OnAttempt: s.onAttempt, Policies: s.policies, Logger: slog.New(slog.DiscardHandler)}
}

type socket struct{ net.Listener }

func (socket) Listen() error { return nil }

// front is a running proxy.
type front struct {
	*server.Server
	t    testing.TB
	addr string
}

// simulated is a test on a fake clock, whose sockets are in memory. They have no half-close.
type simulated struct {
	*testing.T
	network testnet.Network
	ports   int
}

// inMemory runs a test in which time passes only while everything waits. Any test that races a timeout belongs here.
func inMemory(t *testing.T, test func(testing.TB)) {
	bubble.Test(t, func(t *testing.T) { test(&simulated{T: t}) })
}

func (s setup) start(t testing.TB) *front {
	t.Helper()
	l, opts := listen(t), s.serverOptions()
	if sim, ok := t.(*simulated); ok {
		opts.Dial = sim.network.Dial
	}
	opts.Bind = func(string, string) (lds.Socket, error) { return socket{l}, nil }
	srv, err := server.New(s.bootstrap(t), opts)
	must(t, err)
	t.Cleanup(srv.Close)
	must(t, srv.Start(t.Context()))
	return &front{srv, t, l.Addr().String()}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	var l net.Listener
	var err error
	if sim, ok := t.(*simulated); ok {
		sim.ports++
		l, err = sim.network.Listen(fmt.Sprint("127.0.0.1:", sim.ports))
	} else {
		l, err = net.Listen("tcp", "127.0.0.1:0")
	}
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// refusing returns an address that refuses connections, and that nobody else can take: the client's end of one.
func refusing(t testing.TB) string {
	t.Helper()
	if _, ok := t.(*simulated); ok {
		return "127.0.0.1:65535"
	}
	return dial(t, listen(t).Addr().String()).LocalAddr().String()
}

// backend serves HTTP/1.1 and unencrypted HTTP/2, and returns its address.
func backend(t testing.TB, handler http.HandlerFunc) string {
	s := &httptest.Server{Listener: listen(t), Config: &http.Server{Handler: handler}}
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

// named answers with its name.
func named(t testing.TB, name string) string {
	return backend(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) })
}

// seen is a request as a backend got it.
type seen struct {
	Target, Host, Body string
	Header, Trailer    http.Header
}

func recorder(t testing.TB) (string, <-chan seen) {
	requests := make(chan seen, 100)
	return backend(t, func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			requests <- seen{r.RequestURI, r.Host, string(body), r.Header, r.Trailer}
		}
	}), requests
}

// tcpBackend serves each connection, and closes it afterwards.
func tcpBackend[C net.Conn](t testing.TB, serve func(C)) string {
	l := listen(t)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				serve(c.(C))
			}()
		}
	}()
	return l.Addr().String()
}

// scripted answers a request with these bytes, and hangs up.
func scripted(t testing.TB, response string) string {
	return tcpBackend(t, func(c net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			fmt.Fprint(c, response)
		}
	})
}

func endpoint(addr, fields string) string {
	a := netip.MustParseAddrPort(addr)
	return "{" + list(fmt.Sprintf("endpoint: {address: {socket_address: {address: %s, port_value: %d}}}", a.Addr(), a.Port()), fields) + "}"
}

func clusterOf(name, fields, localities string) string {
	return "{" + list("name: "+name, fields, "load_assignment: {cluster_name: "+name+", endpoints: ["+localities+"]}") + "}"
}

func cluster(name, fields string, addrs ...string) string {
	var endpoints []string
	for _, addr := range addrs {
		endpoints = append(endpoints, endpoint(addr, ""))
	}
	return clusterOf(name, fields, "{lb_endpoints: ["+list(endpoints...)+"]}")
}

func web(addrs ...string) []string { return []string{cluster("web", "", addrs...)} }

// wire is a connection on which a test writes the bytes itself.
type wire struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
}

func dial(t testing.TB, addr string) *wire {
	t.Helper()
	connect := new(net.Dialer).DialContext
	if sim, ok := t.(*simulated); ok {
		connect = sim.network.Dial
	}
	c, err := connect(t.Context(), "tcp", addr)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	must(t, c.SetDeadline(time.Now().Add(patience)))
	return &wire{c, t, bufio.NewReader(c)}
}

func (w *wire) CloseWrite() error { return w.Conn.(*net.TCPConn).CloseWrite() }

func (w *wire) send(text string) *wire {
	w.t.Helper()
	if _, ok := w.t.(*simulated); ok {
		// In memory a past deadline takes effect a little later. Data must not overtake the one with which net/http
		// ends a request, or that would hit the next read.
		synctest.Wait()
	}
	_, err := io.WriteString(w, text)
	must(w.t, err)
	return w
}

// rest reads until the other side has finished.
func (w *wire) rest() string {
	w.t.Helper()
	text, err := io.ReadAll(w.in)
	must(w.t, err)
	return string(text)
}

type answer struct {
	*http.Response
	body string
}

func (a answer) String() string { return strings.TrimSpace(fmt.Sprint(a.StatusCode, " ", a.body)) }

func whole(t testing.TB, resp *http.Response, err error) answer {
	t.Helper()
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return answer{resp, string(body)}
}

func (w *wire) answer() answer {
	w.t.Helper()
	resp, err := http.ReadResponse(w.in, nil)
	return whole(w.t, resp, err)
}

func request(method, target string, headers ...string) string {
	return method + " " + target + " HTTP/1.1\r\n" + strings.Join(append(headers, "Host: site.test\r\n\r\n"), "\r\n")
}

func (f *front) dial() *wire { return dial(f.t, f.addr) }

func (f *front) get(target string, headers ...string) answer {
	f.t.Helper()
	w := f.dial()
	defer w.Close()
	return w.send(request("GET", target, headers...)).answer()
}

// client speaks HTTP/1.1, or unencrypted HTTP/2.
func (f *front) client(major int) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func (f *front) url(path string) string { return "http://" + f.addr + path }

func (f *front) admin(method, path string) string {
	w := httptest.NewRecorder()
	f.AdminHandler().ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w.Body.String()
}

// counts waits until a statistic has a value.
func (f *front) counts(name string, want int) {
	f.t.Helper()
	line := fmt.Sprintf("%s: %d\n", name, want)
	eventually(f.t, func() error {
		if page := f.admin("GET", "/stats?filter="+name); !strings.Contains(page, line) {
			return fmt.Errorf("want %sgot %s", line, page)
		}
		return nil
	})
}

// eventually waits until check passes. It asks less often as time goes by, since in a bubble the checks are all that a wait costs.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	for start := time.Now(); check() != nil; time.Sleep(max(5*time.Millisecond, time.Since(start)/20)) {
		if time.Since(start) > patience {
			must(t, check())
		}
	}
}

// bothVersions runs a test for each HTTP version on each side of the proxy.
func bothVersions(t *testing.T, test func(t *testing.T, major int, clusterFields string)) {
	for _, major := range []int{1, 2} {
		for upstream, fields := range []string{"", useHTTP2} {
			t.Run(fmt.Sprintf("h%d to h%d", major, upstream+1), func(t *testing.T) { test(t, major, fields) })
		}
	}
}
