package proxyless_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// sidecar is a mesh with the recorded resources of a sidecar. It dials, binds and resolves only in memory, and logs to a
// temporary file.
type sidecar struct {
	*proxyless.Mesh
	network testnet.Network
	ca      *testcert.Cert
}

// recorded takes the names of the secrets, and the address that every name has.
func recorded(t *testing.T, folder, principal, certificate, roots, resolved string) *sidecar {
	files, _ := filepath.Glob("../../shared/corpus/meshes/" + folder + "/[celr]ds.pb")
	if len(files) == 0 {
		t.Skip("the corpus of real configuration is absent")
	}
	s, log := &sidecar{ca: testcert.NewCA()}, filepath.Join(t.TempDir(), "log")
	var resources []proto.Message
	for _, file := range files {
		for _, typed := range readRecording(t, file, strings.HasPrefix(folder, "kuma")) {
			m, err := typed.UnmarshalNew()
			must(t, err)
			confine(t, m, log)
			resources = append(resources, m)
		}
	}
	l, err := s.network.Listen("127.0.0.1:18000")
	must(t, err)
	serveControlPlane(t, l).setMessages(t, resources)

	boot := new(server.Bootstrap)
	must(t, boot.Merge("test.yaml", []byte("{"+envoyBootstrap(l.Addr().String(), "20s")+"}")))
	must(t, boot.Merge("cds.yaml", []byte("dynamic_resources: {cds_config: {ads: {}}}")))
	proto.Merge(boot.Config, &bootstrapv3.Bootstrap{StaticResources: &bootstrapv3.Bootstrap_StaticResources{
		Secrets: []*tlsv3.Secret{s.ca.Issue(principal).Secret(certificate), s.ca.Secret(roots)},
	}})
	s.Mesh, err = proxyless.New(boot, proxyless.Options{Filters: all.Filters(), Server: server.Options{
		Dial: s.network.Dial, Bind: s.network.Bind, Resolve: resolveTo(resolved),
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}})
	must(t, err)
	t.Cleanup(s.Close)
	must(t, s.Start(t.Context()))
	return s
}

func readRecording(t *testing.T, file string, delta bool) (resources []*anypb.Any) {
	wire, err := os.ReadFile(file)
	must(t, err)
	if !delta {
		var response discoveryv3.DiscoveryResponse
		must(t, proto.Unmarshal(wire, &response))
		return response.GetResources()
	}
	var response discoveryv3.DeltaDiscoveryResponse
	must(t, proto.Unmarshal(wire, &response))
	for _, r := range response.GetResources() {
		resources = append(resources, r.GetResource())
	}
	return resources
}

// confine has a resource log to the file, and take its secrets from the bootstrap.
func confine(t *testing.T, resource proto.Message, log string) {
	must(t, protorange.Range(resource.ProtoReflect(), func(p protopath.Values) error {
		if m, ok := p.Index(-1).Value.Interface().(protoreflect.Message); ok {
			switch m := m.Interface().(type) {
			case *filev3.FileAccessLog:
				m.Path = log
			case *tlsv3.SdsSecretConfig:
				m.SdsConfig = nil
			}
		}
		return nil
	}))
}

// workload serves an address in memory, with mutual TLS if it has a principal. It fails the first "fail" tries of a target with "code".
func (s *sidecar) workload(t *testing.T, addr, name, principal string) {
	l, err := s.network.Listen(addr)
	must(t, err)
	if principal != "" {
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{s.ca.Issue(principal).TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: s.ca.Pool()})
	}
	var mu sync.Mutex
	tries := map[string]int{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		tries[r.RequestURI]++
		var fail, code int
		if _, err := fmt.Sscanf(r.URL.RawQuery, "fail=%d&code=%d", &fail, &code); err == nil && tries[r.RequestURI] <= fail {
			w.WriteHeader(code)
		}
		fmt.Fprint(w, name, " ", r.URL.Path, " try ", tries[r.RequestURI])
		if conn, ok := r.Context().Value(connKey{}).(*tls.Conn); ok {
			fmt.Fprint(w, " from ", filepath.Base(identity.Principal(conn.ConnectionState().PeerCertificates[0])))
		}
	})
	serveEither(t, l, handler)
}

// expect takes a URL, and then perhaps a header's name and value.
func (s *sidecar) expect(t *testing.T, request, want string) {
	t.Helper()
	words := strings.Fields(request)
	target, err := url.Parse(words[0])
	must(t, err)
	req := &http.Request{URL: target, Header: http.Header{}}
	if len(words) > 1 {
		req.Header.Set(words[1], words[2])
	}
	got, _ := text(s.RoundTrip(req.WithContext(t.Context())))
	equal(t, request, got, want)
}

func TestRecordedIstioSidecar(t *testing.T) {
	const accounts = "spiffe://cluster.local/ns/books/sa/"
	s := recorded(t, "istio-a", accounts+"shelf", "default", "ROOTCA", "127.31.0.2")
	s.workload(t, "127.31.1.1:19281", "reviews", accounts+"reviews")
	s.workload(t, "127.31.1.2:19282", "ratings", "")
	s.workload(t, "127.31.1.3:19283", "prices", accounts+"intern")

	s.expect(t, "https://reviews.books.test:19090/", "200 reviews / try 1 from shelf")
	s.expect(t, "http://ratings.books.test:19090/", "200 ratings / try 1")
	s.expect(t, "http://ratings.books.test:19090/ end-user jason", "418 fault filter abort")
	s.expect(t, "http://ratings.books.test:19090/retried?fail=2&code=500", "200 ratings /retried try 3")
	s.expect(t, "http://ratings.books.test:19090/retried?fail=9&code=502", "502 ratings /retried try 4")
	s.expect(t, "http://ratings.books.test:19090/?fail=1&code=500", "500 ratings / try 1")
	s.expect(t, "http://unknown.test:19090/", "502 ")
	for url, want := range map[string]error{
		"http://prices.books.test:19090/": upstream.ErrConnect, "https://ratings.books.test:19090/": upstream.ErrPlaintext,
		"http://127.31.0.1:19080/books": proxyless.ErrNoListener,
	} {
		_, err := text(s.Client().Get(url))
		is(t, err, want)
	}
}

func TestRecordedKumaSidecar(t *testing.T) {
	const workloads = "spiffe://orchard.test/workload/"
	s := recorded(t, "kuma-a/storefront", workloads+"storefront", "kri_mid_orchard_default__workloads_", "system_trust_bundle", "127.0.10.1")
	s.workload(t, "127.0.10.2:7001", "catalog", workloads+"catalog")
	s.workload(t, "127.0.10.2:7002", "catalog", workloads+"catalog")
	s.workload(t, "127.0.10.3:7001", "preview", workloads+"preview")

	for request, want := range map[string]string{
		"/betamax": "200 catalog /betamax try 1", "/beta/list": "200 preview /v2/list try 1",
		"/cart x-tester yes": "200 preview /cart try 1", "/basket x-tester no": "200 catalog /basket try 1",
		"/?fail=2&code=503": "200 catalog / try 3", "/?fail=3&code=502": "502 catalog / try 3", "/?fail=1&code=500": "500 catalog / try 1",
	} {
		s.expect(t, "http://catalog:7101"+request, want+" from storefront")
	}
	s.expect(t, "http://catalog:7101/old", "301 ")
	s.expect(t, "https://127.0.10.1:7102/", "200 catalog / try 1 from storefront")
	_, err := text(s.Client().Get("http://catalog:7104/"))
	is(t, err, proxyless.ErrNotHTTP)
}

type connKey struct{}

// serveEither speaks HTTP/1.1 or HTTP/2, whatever ALPN has said, as a sidecar does.
func serveEither(t *testing.T, l net.Listener, handler http.Handler) {
	type hidden struct{ net.Conn }
	s := &http.Server{Handler: handler, Protocols: new(http.Protocols), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	s.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn.(hidden).Conn)
	}
	go func() { _ = s.Serve(wrapping{l, func(conn net.Conn) net.Conn { return hidden{conn} }}) }()
	t.Cleanup(func() { s.Close() })
}

type wrapping struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (w wrapping) Accept() (net.Conn, error) {
	conn, err := w.Listener.Accept()
	return w.wrap(conn), err
}

func resolveTo(ip string) func(context.Context, string) ([]netip.Addr, time.Duration, error) {
	return func(context.Context, string) ([]netip.Addr, time.Duration, error) {
		return []netip.Addr{netip.MustParseAddr(ip)}, 0, nil
	}
}
