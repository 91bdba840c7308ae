package pool

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	overHTTP1 = ""
	overHTTP2 = "http2_protocol_options {}"
)

func bothVersions(t *testing.T, f func(t *testing.T, version string)) {
	t.Run("http1", func(t *testing.T) { f(t, overHTTP1) })
	t.Run("http2", func(t *testing.T) { f(t, overHTTP2) })
}

func typed(fields string) string {
	return `typed_extension_protocol_options {key: "` + optionsType + `" value {[type.googleapis.com/` + optionsType + `] {` + fields + `}}}`
}

func parse(t testing.TB, cluster string) (*Options, config.Report) {
	t.Helper()
	var c clusterv3.Cluster
	if err := prototext.Unmarshal([]byte(cluster), &c); err != nil {
		t.Fatal(err)
	}
	r := config.NewReport(Fields, tlsconf.Fields)
	return ParseOptions(&c, r), r
}

func newPool(t testing.TB, cluster string, dial func(context.Context, tlsconf.Peer) (net.Conn, error)) *Pool {
	t.Helper()
	o, r := parse(t, cluster)
	if r.Err() != nil {
		t.Fatal(r.Err())
	}
	limits := new(Limits)
	limits.MaxConnections.Store(1024)
	limits.MaxPending.Store(1024)
	limits.MaxRequests.Store(1024)
	limits.MaxHostConnections.Store(math.MaxUint32)
	p := New(Config{Options: o, Dial: dial, Limits: limits, Stats: new(Stats), Host: new(HostStats), Group: new(Group)})
	t.Cleanup(func() {
		p.Close()
		left := []int64{p.cfg.Stats[CxActive].Load(), p.cfg.Stats[RqPendingActive].Load(), p.cfg.Host.Active.Load(), int64(len(p.parts))}
		for _, n := range left {
			if n != 0 {
				t.Errorf("after Close, connections, waiters, host connections and partitions are %v", left)
			}
		}
	})
	return p
}

func serve(t testing.TB, ln net.Listener, s *http.Server) {
	s.Protocols = new(http.Protocols)
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(ln) }()
	t.Cleanup(func() { s.Close() })
}

// memory is a listener of connections in memory.
type memory struct {
	conns chan net.Conn
	done  chan struct{}
	close func()

	mu     sync.Mutex
	dialed []*dying
}

func (m *memory) Addr() net.Addr { return &net.TCPAddr{} }
func (m *memory) Close() error   { m.close(); return nil }

func (m *memory) Accept() (net.Conn, error) {
	select {
	case c := <-m.conns:
		return c, nil
	case <-m.done:
		return nil, net.ErrClosed
	}
}

func (m *memory) dial(context.Context, tlsconf.Peer) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case m.conns <- far:
	case <-m.done:
		return nil, net.ErrClosed
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialed = append(m.dialed, &dying{Conn: near, far: far})
	return m.dialed[len(m.dialed)-1], nil
}

func (m *memory) doom(how fate) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.dialed {
		c.fate.Store(int32(how))
	}
}

// fate is how a connection that died unnoticed shows it at the next write.
type fate int32

const (
	writeFails    fate = 1 + iota
	writeVanishes      // and then the reader sees the end
)

type dying struct {
	net.Conn
	far  net.Conn
	fate atomic.Int32
}

func (c *dying) Write(b []byte) (int, error) {
	switch fate(c.fate.Load()) {
	case writeFails:
		return 0, io.ErrClosedPipe
	case writeVanishes:
		c.far.Close()
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func inMemory(t *testing.T, cluster string, s *http.Server) (*Pool, *memory) {
	m := &memory{conns: make(chan net.Conn), done: make(chan struct{})}
	m.close = sync.OnceFunc(func() { close(m.done) })
	serve(t, m, s)
	return newPool(t, cluster, m.dial), m
}

func listen(t testing.TB) (net.Listener, func(context.Context, tlsconf.Peer) (net.Conn, error)) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln, func(ctx context.Context, _ tlsconf.Peer) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", ln.Addr().String())
	}
}

func onLoopback(t testing.TB, cluster string, s *http.Server) *Pool {
	ln, dial := listen(t)
	serve(t, ln, s)
	return newPool(t, cluster, dial)
}

func handle(f http.HandlerFunc) *http.Server { return &http.Server{Handler: f} }

// echo answers with the request's body, or "ok". The path /hold first waits for the gate.
func echo(gate <-chan struct{}) *http.Server {
	return handle(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/hold" {
			select {
			case <-gate:
			case <-r.Context().Done():
			}
		}
		if len(body) == 0 {
			body = []byte("ok")
		}
		_, _ = w.Write(body)
	})
}

func request(ctx context.Context, method, path string, body io.Reader) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, method, "http://web.test"+path, body)
	return req
}

// stream hides what would let net/http repeat the body.
func stream(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

func fetch(p *Pool, req *http.Request) (string, error) {
	resp, err := p.RoundTrip(req, Downstream{})
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func expect(t testing.TB, p *Pool, req *http.Request, want string) {
	t.Helper()
	if got, err := fetch(p, req); got != want || err != nil {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func get(t testing.TB, p *Pool) {
	t.Helper()
	expect(t, p, request(t.Context(), "GET", "/", nil), "ok")
}

// hold starts n requests for /hold.
func hold(ctx context.Context, p *Pool, n int) <-chan error {
	results := make(chan error, n)
	for range n {
		go func() {
			_, err := fetch(p, request(ctx, "GET", "/hold", nil))
			results <- err
		}()
	}
	return results
}

func counts(t *testing.T, p *Pool, want map[Stat]int64) {
	t.Helper()
	for stat, n := range want {
		if got := p.cfg.Stats[stat].Load(); got != n {
			t.Errorf("%s is %d, want %d", Columns()[stat].Name, got, n)
		}
	}
}
