package istio_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/filter/istio"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

const (
	node = `node: {id: shelf-0, cluster: shelf, metadata: {NAME: shelf-0, NAMESPACE: books, WORKLOAD_NAME: shelf-v1, TOKEN: hidden,
		LABELS: {app: shelf, team: hidden, service.istio.io/canonical-name: shelf}}}`
	// The workload front-v3 in the namespace books.
	front = "ChEKBE5BTUUSCRoHZnJvbnQtMAoUCglOQU1FU1BBQ0USBxoFYm9va3MKGwoNV09SS0xPQURfTkFNRRIKGghmcm9udC12Mw=="

	inbound  = "downstream_discovery: [{istio_headers: {}}, {workload_discovery: {}}], downstream_propagation: [{istio_headers: {}}]"
	outbound = "upstream_discovery: [{istio_headers: {}}], upstream_propagation: [{istio_headers: {skip_external_clusters: true}}]"
	byHeader = "{match: {prefix: /}, route: {cluster_header: to}}"
)

func entry(typeName, fields string) string {
	return fmt.Sprintf(`{name: %s, typed_config: {%s}}`, typeName, proxytest.List(`"@type": type.googleapis.com/`+typeName, fields))
}

func peerFilter(fields string) string { return entry("io.istio.http.peer_metadata.Config", fields) }

func statsFilter(fields string) string { return entry("stats.PluginConfig", fields) }

func noted(fields string) string { return "metadata: {filter_metadata: {istio: {" + fields + "}}}" }

// echoPeer answers with the peer headers that it got, and introduces itself as front-v3.
func echoPeer(w http.ResponseWriter, r *http.Request) {
	metadata, _ := base64.StdEncoding.DecodeString(r.Header.Get("X-Envoy-Peer-Metadata"))
	if r.URL.Path == "/sidecar" {
		w.Header().Set("X-Envoy-Peer-Metadata", front)
	}
	fmt.Fprint(w, r.Header.Get("X-Envoy-Peer-Metadata-Id"), string(metadata))
}

// shows waits for a line of the Prometheus page that has all the parts, apart from those that begin with "!".
func shows(t *testing.T, p *proxytest.Proxy, parts ...string) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		page := "\n" + p.Admin(http.MethodGet, "/stats/prometheus?filter=istio")
		for line := range strings.Lines(page) {
			if !slices.ContainsFunc(parts, func(part string) bool {
				part, unwanted := strings.CutPrefix(part, "!")
				return strings.Contains("\n"+line, part) == unwanted
			}) {
				return
			}
		}
		if time.Now().After(end) {
			t.Fatalf("no line has %q in %.3000s", parts, page)
		}
	}
}

// The override needs no definition: every proxy has it.
func TestALPNOverride(t *testing.T) {
	host := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.TLS.NegotiatedProtocol) }))
	host.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
	offers := make(chan string, 10)
	host.TLS.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offers <- strings.Join(hello.SupportedProtos, ",")
		return nil, nil
	}
	host.StartTLS()
	t.Cleanup(host.Close)
	socket := "transport_socket: " + proxytest.Filter("tls", "transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context: {alpn_protocols: [own, http/1.1]}")
	p := proxytest.Setup{
		Filters: entry("istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig", `alpn_override: [{alpn_override: [old]},
			{upstream_protocol: HTTP11, alpn_override: [istio-http/1.1, http/1.1]}, {upstream_protocol: HTTP2, alpn_override: [istio-h2, h2]}]`),
		Routes: `{match: {prefix: /off}, route: {cluster: mesh}, typed_per_filter_config: {istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig:
			{"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true}}}, ` + byHeader,
		Clusters: []string{
			proxytest.Cluster("mesh", socket, host.Listener.Addr().String()),
			proxytest.Cluster("outside", socket+", "+noted(`alpn_override: "false"`), host.Listener.Addr().String()),
		},
	}.Start(t)
	for _, c := range [][3]string{{"/", "mesh", "istio-http/1.1,http/1.1"}, {"/off", "mesh", "own,http/1.1"}, {"/", "outside", "own,http/1.1"}, {"/", "mesh", ""}} {
		answer, offered := p.Get(c[0], "To: "+c[1]), ""
		if len(offers) > 0 {
			offered = <-offers
		}
		if answer.StatusCode != http.StatusOK || offered != c[2] {
			t.Errorf("%q: %v after offering %q", c, answer, offered)
		}
	}
}

func TestInbound(t *testing.T) {
	p := proxytest.Setup{
		Definitions: istio.Definitions(), Extra: node, Listener: "traffic_direction: INBOUND", Web: echoPeer,
		Filters: proxytest.List(peerFilter(inbound), statsFilter("disable_host_header_fallback: true")),
	}.Start(t)
	if a := p.Get("/"); a.Header["X-Envoy-Peer-Metadata"] != nil || a.Header["X-Envoy-Peer-Metadata-Id"] != nil {
		t.Errorf("a client without a sidecar is told %v", a.Header)
	}
	for _, metadata := range []string{front, front, "junk!"} {
		a := p.Get("/", "X-Envoy-Peer-Metadata-Id: front-0", "X-Envoy-Peer-Metadata: "+metadata)
		own, _ := base64.StdEncoding.DecodeString(a.Header.Get("X-Envoy-Peer-Metadata"))
		if a.String() != "200" || a.Header.Get("X-Envoy-Peer-Metadata-Id") != "shelf-0" || !strings.Contains(string(own), "shelf-v1") ||
			strings.Contains(string(own), "hidden") {
			t.Errorf("got %v with %q", a, own)
		}
	}
	shows(t, p, "\nistio_requests_total{", `reporter="destination"`, `source_workload="front-v3"`, `source_workload_namespace="books"`,
		`destination_workload="shelf-v1"`, `destination_service="shelf"`, `connection_security_policy="none"`, `grpc_response_status=""`, "} 2\n")
	shows(t, p, "\nistio_requests_total{", `source_workload="unknown"`, "} 2\n")
	shows(t, p, "\nistio_request_bytes_count{", `source_workload="front-v3"`, "} 2\n")
}

func TestOutbound(t *testing.T) {
	host := proxytest.Backend(t, echoPeer)
	mesh := proxytest.Cluster("mesh", noted("services: [{host: reviews.test, name: reviews, namespace: shop}]"), host)
	p := proxytest.Setup{
		Definitions: istio.Definitions(), Extra: node, Routes: byHeader,
		Filters: proxytest.List(peerFilter(outbound), statsFilter(`metrics: [{name: response_bytes, drop: true},
			{name: requests_total, tags_to_remove: [source_app], dimensions: {
				who: "request.headers['who']", response_code: "response.code / 100", pod: filter_state.upstream_peer.name, bad: "1 +", no-label: "1"}}]`)),
		Clusters: []string{
			strings.Replace(mesh, "{endpoint:", "{"+noted(`workload: "reviews-v2;books;reviews;v2;east"`)+", endpoint:", 1),
			proxytest.Cluster("outside", noted("external: true"), host),
		},
	}.Start(t)
	a := p.Get("/sidecar", "To: mesh", `Who: a://"b`, "X-Envoy-Peer-Metadata-Id: forged")
	if !strings.HasPrefix(a.Text, "shelf-0") || !strings.Contains(a.Text, "shelf-v1") || a.Header["X-Envoy-Peer-Metadata"] != nil {
		t.Errorf("got %q and %v", a.Text, a.Header)
	}
	if a := p.Get("/", "To: outside"); a.String() != "200" {
		t.Errorf("a host outside the mesh is told %q", a.Text)
	}
	p.Get("/", "To: mesh")
	p.Get("/", "To: absent")
	shows(t, p, "\nistio_requests_total{", `reporter="source"`, `source_workload="shelf-v1"`, `destination_workload="front-v3"`,
		`destination_service="reviews.test"`, `destination_service_namespace="shop"`, `who="a://\"b"`, `response_code="2"`, `pod="front-0"`,
		`bad="unknown"`, "!source_app", "} 1\n")
	shows(t, p, "\nistio_requests_total{", `destination_workload="reviews-v2"`, `destination_cluster="east"`, `who="unknown"`, "} 1\n")
	shows(t, p, "\nistio_request_duration_milliseconds_count{", `destination_service="site.test"`, `response_code="200"`, `source_app="shelf"`, "!who")
	shows(t, p, "\nistio_requests_total{", `response_flags="NC"`)
	if page := p.Admin(http.MethodGet, "/stats/prometheus"); strings.Contains(page, "istio_response_bytes") {
		t.Error("a dropped metric is shown")
	}
}

func TestAClientNamesBothPrincipals(t *testing.T) {
	ca := testcert.NewCA()
	host := httptest.NewUnstartedServer(http.HandlerFunc(echoPeer))
	host.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue("spiffe://test/reviews").TLS()}, ClientAuth: tls.RequireAnyClientCert}
	host.StartTLS()
	t.Cleanup(host.Close)
	own := ca.Issue("spiffe://test/shelf")
	socket := "transport_socket: " + proxytest.Filter("tls", "transport_sockets.tls.v3.UpstreamTlsContext", fmt.Sprintf(
		"common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}", own.PEM, own.KeyPEM))
	p := proxytest.Setup{
		Definitions: istio.Definitions(), Extra: node, Routes: byHeader, Filters: statsFilter(""),
		Host:     `response_headers_to_add: [{header: {key: own, value: "%UPSTREAM_LOCAL_URI_SAN%"}}]`,
		Clusters: []string{proxytest.Cluster("mesh", socket, host.Listener.Addr().String())},
	}.Start(t)
	if got := p.Get("/", "To: mesh").Header.Get("Own"); got != "spiffe://test/shelf" {
		t.Errorf("UPSTREAM_LOCAL_URI_SAN is %q", got)
	}
	shows(t, p, "\nistio_requests_total{", `source_principal="spiffe://test/shelf"`, `destination_principal="spiffe://test/reviews"`, "} 1\n")
}

func TestClusterThatAClientMakesUpIsNoLabel(t *testing.T) {
	p := proxytest.Setup{
		Definitions: istio.Definitions(), Routes: byHeader, Filters: statsFilter(""),
		Clusters: []string{proxytest.Cluster("InboundPassthroughClusterIpv4", "", proxytest.Backend(t, echoPeer))},
	}.Start(t)
	p.Get("/", "To: InboundPassthroughClusterIpv4")
	p.Get("/", "To: InboundPassthroughClusterMadeUp")
	shows(t, p, "\nistio_requests_total{", `response_code="200"`, `destination_service_name="InboundPassthroughClusterIpv4"`)
	shows(t, p, "\nistio_requests_total{", `response_flags="NC"`, "!MadeUp")
}

func TestGRPC(t *testing.T) {
	const message = "\x00\x00\x00\x00\x02hi"
	p := proxytest.Setup{Definitions: istio.Definitions(), Filters: statsFilter(""), Web: func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Grpc-Status", "5")
		fmt.Fprint(w, string(body), message)
	}}.Start(t)
	if a := p.Do(http.MethodPost, "/", strings.NewReader(message+message), "Content-Type: application/grpc"); a.Text != strings.Repeat(message, 3) {
		t.Errorf("got %q", a.Text)
	}
	shows(t, p, "\nistio_requests_total{", `request_protocol="grpc"`, `grpc_response_status="5"`, "} 1\n")
	shows(t, p, "\nistio_request_messages_total{", "} 2\n")
	shows(t, p, "\nistio_response_messages_total{", "} 3\n")
}

func TestTCP(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	p := proxytest.Setup{
		Definitions: istio.Definitions(), Chain: "filter_chain_match: {destination_port: 1}",
		Listener: "default_filter_chain: {filters: [" + statsFilter("") + ", " +
			proxytest.Filter("tcp", "filters.network.tcp_proxy.v3.TcpProxy", "stat_prefix: db, cluster: db") + "]}",
		Clusters: []string{proxytest.Cluster("db", noted("services: [{host: db.test}]"), l.Addr().String())},
	}.Start(t)
	client, err := net.Dial("tcp", p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	host, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(client, "ping")
	fmt.Fprint(host, "hello")
	shows(t, p, "\nistio_tcp_connections_opened_total{", `destination_service_name="db"`, `request_protocol="tcp"`, "} 1\n")
	shows(t, p, "\nistio_tcp_received_bytes_total{", "} 4\n")
	shows(t, p, "\nistio_tcp_sent_bytes_total{", "} 5\n")
	shows(t, p, "\nistio_tcp_connections_closed_total{", "} 0\n")

	_ = host.(*net.TCPConn).CloseWrite()
	if got, err := io.ReadAll(client); string(got) != "hello" || err != nil {
		t.Errorf("the client read %q, %v", got, err)
	}
	client.Close()
	host.Close()
	shows(t, p, "\nistio_tcp_connections_closed_total{", "} 1\n")
}
