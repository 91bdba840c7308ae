package config

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/server"
)

// kind is a type of resource. The first seeds of all kinds make a working proxy, in which every resource is named "web".
type kind struct {
	seeds   string
	message proto.Message
}

var (
	cluster    = kind{"cluster", new(clusterv3.Cluster)}
	assignment = kind{"assignment", new(endpointv3.ClusterLoadAssignment)}
	secret     = kind{"secret", new(tlsv3.Secret)}
	listener   = kind{"listener", new(listenerv3.Listener)}
	routes     = kind{"routes", new(routev3.RouteConfiguration)}
	kinds      = []kind{cluster, assignment, secret, listener, routes}
)

func (k kind) empty() proto.Message { return k.message.ProtoReflect().New().Interface() }

func FuzzCluster(f *testing.F)    { fuzzResource(f, cluster) }
func FuzzAssignment(f *testing.F) { fuzzResource(f, assignment) }
func FuzzSecret(f *testing.F)     { fuzzResource(f, secret) }
func FuzzListener(f *testing.F)   { fuzzResource(f, listener) }
func FuzzRouteTable(f *testing.F) { fuzzResource(f, routes) }

func fuzzResource(f *testing.F, k kind) {
	for _, text := range seeds(k.seeds) {
		f.Add(encode(k.empty(), text))
	}
	b := newBaseline(f)
	f.Fuzz(func(t *testing.T, wire []byte) { b.try(t, k, wire) })
}

// A seed that is rejected reaches little of the code.
func TestResourceSeedsAreAccepted(t *testing.T) {
	b := newBaseline(t)
	for _, k := range kinds {
		for i, text := range seeds(k.seeds) {
			nack, closed := b.try(t, k, encode(k.empty(), text))
			closes := strings.HasPrefix(text, "# closes")
			if closed != closes || nack != "" && !closes && !strings.HasPrefix(text, "# rejected") {
				t.Errorf("%s seed %d: closed is %v after the NACK %q", k.seeds, i, closed, nack)
			}
		}
	}
}

// baseline is the working proxy.
type baseline struct {
	sandbox
	boot *server.Bootstrap
	good map[kind][]byte
}

func newBaseline(t testing.TB) baseline {
	b := baseline{sandbox: newSandbox(t), good: map[kind][]byte{}}
	b.boot = must(load(b.sandbox, seeds("bootstrap")[0], false))
	for _, k := range kinds {
		b.good[k], _ = b.confineWire(encode(k.empty(), seeds(k.seeds)[0]), k.empty())
	}
	return b
}

// try sends one resource to the working proxy. It must be answered. A rejection must name it, and change nothing unless
// the server reports a closed part (U8). The old configuration must work again when it is sent again.
func (b baseline) try(t *testing.T, k kind, wire []byte) (nack string, closed bool) {
	if k != assignment { // which names no files, and has a decoder of its own that should see the very bytes
		wire, _ = b.confineWire(wire, k.empty())
	}
	bubble.Test(t, func(t *testing.T) {
		network, p := new(testnet.Network), &plane{t: t}
		backend := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") })}
		planePort, backendPort := must(network.Listen("127.0.0.1:18000")), must(network.Listen("127.0.0.1:8080"))
		go func() { _ = backend.Serve(backendPort) }()
		defer p.Serve(planePort)()
		defer backend.Close()
		srv := must(server.New(b.boot, inMemory(t, network)))
		defer srv.Close()
		go func() { _ = srv.Start(t.Context()) }() // the requests below show whether it started

		restore := func(pause time.Duration) {
			for _, k := range kinds {
				if nack := p.push(k, b.good[k]); nack != "" {
					t.Fatalf("the good %s was rejected: %s", k.seeds, nack)
				}
				time.Sleep(pause)
			}
		}
		restore(0)
		nack = p.push(k, wire)
		closed = hasClosedParts(t, srv)
		if got := get(network); nack != "" && (got != "served" && !closed || !strings.HasPrefix(nack, "web: ")) {
			t.Fatalf("after the NACK %q, a request gives %q", nack, got)
		}
		readAdminPages(t, srv)
		restore(300 * time.Millisecond) // a name that was dropped a moment ago is asked for again only after a pause
		if got, pending := get(network), srv.Status().Pending; got != "served" || len(pending) > 0 {
			t.Fatalf("with the old configuration back, a request gives %q; pending: %v", got, pending)
		}
		if hasClosedParts(t, srv) {
			t.Fatal("with the old configuration back, a part is still closed")
		}
	})
	return nack, closed
}

func hasClosedParts(t *testing.T, srv *server.Server) bool {
	page := httptest.NewRecorder()
	srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://admin/stats?filter=^server.closed_parts", nil))
	var count int
	if _, err := fmt.Sscanf(page.Body.String(), "server.closed_parts: %d", &count); err != nil {
		t.Fatalf("the gauge reads %q: %v", page.Body, err)
	}
	return count > 0
}

func get(network *testnet.Network) string {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	transport := &http.Transport{DialContext: network.Dial, DisableKeepAlives: true}
	response, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:80/api/items?id=1", nil)))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return string(body)
}

func readAdminPages(t *testing.T, srv *server.Server) {
	for _, path := range []string{"/config_dump?include_eds", "/clusters", "/listeners", "/init_dump", "/stats/prometheus"} {
		page := httptest.NewRecorder()
		if srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://admin"+path, nil)); page.Code >= 500 {
			t.Errorf("%s: status %d: %s", path, page.Code, page.Body)
		}
	}
}

// plane speaks on the first stream. Fuzzed configuration may open others, which get nothing.
type plane struct {
	testplane.Plane
	t *testing.T
}

func (p *plane) push(k kind, wire []byte) (nack string) {
	synctest.Wait()
	nonce, typeURL := p.Nonce(), "type.googleapis.com/"+string(proto.MessageName(k.message))
	resources := []*discoveryv3.Resource{testplane.Wrap(typeURL, "web", nonce, wire)}
	if err := p.Streams()[0].Send(testplane.Response{Type: typeURL, Nonce: nonce, Resources: resources}); err != nil {
		p.t.Fatal(err)
	}
	synctest.Wait()
	nack, answered := p.Answer(nonce)
	if !answered {
		p.t.Fatalf("the %s got no answer", k.seeds)
	}
	return nack
}
