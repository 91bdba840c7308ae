package cds

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/eds"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// workshop builds each cluster twice: through the models, and in full.
type workshop struct {
	models
	clusters *upstream.Manager
}

func newWorkshop(t testing.TB, extensions upstream.Extensions) *workshop {
	l := loop.New()
	t.Cleanup(l.Close)
	return &workshop{clusters: upstream.NewManager(l, upstream.ManagerOptions{EDS: eds.Discovery(), Extensions: extensions})}
}

// check fails unless both ways give the same. A copy must match to the last field.
func (w *workshop) check(t testing.TB, wire []byte) (built, config.Report) {
	t.Helper()
	name, _ := xdswire.Name(wire)
	r, inFull := config.NewReport(upstream.Fields), config.NewReport(upstream.Fields)
	got := w.build(w.clusters, string(name), wire, r)
	if got.model == nil {
		return got, r
	}
	buildInFull(w.clusters, string(name), wire, inFull.Fork()) // so that its policy is a known one again
	want := buildInFull(w.clusters, string(name), wire, inFull)
	if inFull.Err() != nil || r.Err() != nil || fmt.Sprint(r.Ignored()) != fmt.Sprint(inFull.Ignored()) {
		t.Fatalf("%s: the copy has %v and %v, want %v and %v", name, r.Err(), r.Ignored(), inFull.Err(), inFull.Ignored())
	}
	a, b := got.source.(extension.Assigned), want.source.(extension.Assigned)
	if !reflect.DeepEqual(got.version, want.version) || a.ServiceName != b.ServiceName || a.Field != b.Field || !proto.Equal(a.From, b.From) {
		t.Fatalf("%s: the copy is %+v from %v, want %+v from %v", name, got.version, a, want.version, b)
	}
	return got, r
}

// learn builds a cluster until it is a copy, and returns its model, or nil if it has none.
func (w *workshop) learn(t testing.TB, wire []byte) *model {
	t.Helper()
	for range 6 { // a model without copies may be collected at any time
		if b, _ := w.check(t, wire); b.model != nil {
			return b.model
		}
	}
	return nil
}

const (
	tlsSocket = `{name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, %s}}`
	fromSDS   = `sni: sni-NAME, common_tls_context: {alpn_protocols: [istio-peer-exchange], tls_certificate_sds_secret_configs: [{name: own, sds_config: {ads: {}}}],
		combined_validation_context: {validation_context_sds_secret_config: {name: root, sds_config: {ads: {}}}, default_validation_context: {%s}}}`
	deprecatedSANs = `match_subject_alt_names: [{exact: one-NAME}, {prefix: two-NAME}]`
	typedSANs      = `match_typed_subject_alt_names: [{san_type: URI, matcher: {exact: uri-NAME}}]`
)

func socketWith(sans string) string { return fmt.Sprintf(tlsSocket, fmt.Sprintf(fromSDS, sans)) }

// shapes can each be copied.
var shapes = []string{
	`lb_policy: RANDOM`,
	`alt_stat_name: stat-NAME, metadata: {filter_metadata: {mesh: {service: NAME}}}, connect_timeout: 2s, outlier_detection: {consecutive_5xx: 2},
		circuit_breakers: {thresholds: [{max_requests: 7}]}, ignore_health_on_host_removal: true, close_connections_on_host_health_failure: true,
		http2_protocol_options: {}, upstream_connection_options: {tcp_keepalive: {keepalive_time: 5}}, track_cluster_stats: {timeout_budgets: true}`,
	`transport_socket: ` + socketWith(typedSANs),
	`transport_socket_matches: [{name: a, match: {k: v}, transport_socket: ` + socketWith(deprecatedSANs) + `}, {name: b, transport_socket: {name: raw_buffer}},
		{name: c, transport_socket: ` + socketWith(typedSANs) + `}]`,
	`transport_socket: {name: p, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport,
		transport_socket: ` + strings.ReplaceAll(socketWith(typedSANs), "NAME", "fixed") + `}}`,
}

func encodeEDS(t testing.TB, name, fields string) []byte {
	t.Helper()
	text := "{name: NAME, type: EDS, eds_cluster_config: {service_name: eds-NAME, eds_config: {ads: {}}}, " + fields + "}"
	c := new(clusterv3.Cluster)
	if err := protoyaml.Unmarshal("test", []byte(strings.NewReplacer("NAME", name, "\n", " ", "\t", "").Replace(text)), c); err != nil {
		t.Fatal(err)
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestCopyHasItsOwnNames(t *testing.T) {
	w := newWorkshop(t, upstream.Extensions{})
	for _, shape := range shapes {
		m := w.learn(t, encodeEDS(t, "first", shape))
		if b, r := w.check(t, encodeEDS(t, "a-second", shape)); m == nil || b.model != m {
			t.Errorf("no copy is made of %s: %v", shape, r.Err())
		}
	}
}

// A holder gets its secret from one subscription, which ends with its cluster.
func TestCopiesShareNoSecretHolder(t *testing.T) {
	w := newWorkshop(t, upstream.Extensions{})
	for _, shape := range shapes[2:] {
		m := w.learn(t, encodeEDS(t, "first", shape))
		a, _ := w.check(t, encodeEDS(t, "a", shape))
		b, _ := w.check(t, encodeEDS(t, "b", shape))
		if m == nil || a.model != m || b.model != m {
			t.Fatalf("no copy is made of %s", shape)
		}
		holders := slices.Concat(m.version.Secrets(), a.version.Secrets(), b.version.Secrets())
		if len(holders) == 0 {
			t.Fatalf("%s has no secrets", shape)
		}
		for i, h := range holders {
			if slices.Contains(holders[:i], h) {
				t.Errorf("%s: the holder of %q is shared", shape, h.Name())
			}
		}
	}
}

func TestShapesAreBounded(t *testing.T) {
	var ms models
	m := new(model)
	for i := range 3 * maxModels {
		key := fmt.Append(nil, i)
		ms.keep(key, m)
		if found := ms.find(key); found != m || len(ms.known()) > maxModels {
			t.Fatalf("shape %d gives %p, want %p; %d are remembered", i, found, m, len(ms.known()))
		}
	}
}

// A change of any one byte, in a name or elsewhere, has the effect that it has without a model.
func TestCopyMissesNoChange(t *testing.T) {
	w := newWorkshop(t, upstream.Extensions{})
	for _, shape := range shapes {
		wire := encodeEDS(t, "n", shape)
		m := w.learn(t, wire)
		for i := range wire {
			for _, b := range []byte{0, 0xff, wire[i] + 1, wire[i] + 8} {
				w.check(t, slices.Concat(wire[:i], []byte{b}, wire[i+1:]))
			}
		}
		runtime.KeepAlive(m)
	}
}

func TestNoCopyOfWhatMayDependOnTheName(t *testing.T) {
	const policy = "type.googleapis.com/envoy.extensions.load_balancing_policies.random.v3.Random"
	type stateless struct{ extension.Algorithm }
	w := newWorkshop(t, upstream.Extensions{Policies: map[string]upstream.Policy{policy: {
		Build: func(extension.Context, config.Report) extension.Balancing {
			return extension.Balancing{Algorithm: stateless{}}
		},
	}}})
	for _, shape := range []string{
		`lb_policy: RANDOM`,
		`health_checks: [{timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, http_health_check: {path: /}}]`,
	} {
		wire := encodeEDS(t, "n", shape)
		if _, r := w.check(t, wire); r.Err() != nil || w.learn(t, wire) != nil {
			t.Errorf("%s is copied, or has the error %v", shape, r.Err())
		}
	}
}

func TestCopyNeedsItsFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, []byte(testcert.NewCA().PEM), 0o600); err != nil {
		t.Fatal(err)
	}
	w := newWorkshop(t, upstream.Extensions{})
	wire := encodeEDS(t, "n", "transport_socket: "+fmt.Sprintf(tlsSocket, fmt.Sprintf(`common_tls_context: {validation_context: {trusted_ca: {filename: %q}}}`, path)))
	m := w.learn(t, wire)
	if err := os.Remove(path); m == nil || err != nil {
		t.Fatal(m, err)
	}
	if _, r := w.check(t, wire); r.Err() == nil {
		t.Error("a cluster is accepted without its file")
	}
	runtime.KeepAlive(m)
}

func TestRecordedMeshesAreCopiedAndPacked(t *testing.T) {
	for _, mesh := range []string{"istio-sidecar", "meshes/istio-a", "meshes/kuma-a/storefront"} {
		data, err := os.ReadFile("../../shared/corpus/" + mesh + "/cds.pb")
		if err != nil {
			t.Skip("the corpus is absent: ", err)
		}
		response, err := xdswire.ParseChunks([][]byte{data}, strings.Contains(mesh, "kuma"))
		if err != nil {
			t.Fatal(err)
		}
		w, models, copied, assigned := newWorkshop(t, upstream.Extensions{}), map[*model]bool{}, 0, 0
		var packer packed.Packer
		for _, resource := range response.Resources {
			wire := resource.Body
			if !bytes.Equal(packer.Pack(wire).Bytes(), wire) {
				t.Errorf("%s: %q comes back changed", mesh, wire)
			}
			b, _ := w.check(t, wire)
			if _, ok := b.source.(extension.Assigned); ok {
				assigned++
			}
			if m := w.learn(t, wire); m != nil {
				models[m] = true
				copied++
			}
		}
		t.Logf("%s: %d of %d EDS clusters can be copied, from %d models", mesh, copied, assigned, len(models))
		if 2*copied < assigned {
			t.Errorf("%s gains too little", mesh)
		}
	}
}

// FuzzCopy compares each copy with what proto.Unmarshal and a full build make of the same bytes.
func FuzzCopy(f *testing.F) {
	w := newWorkshop(f, upstream.Extensions{})
	var known []*model
	for _, shape := range shapes {
		a, b := encodeEDS(f, "a", shape), encodeEDS(f, "other", shape)
		known = append(known, w.learn(f, a))
		f.Add(a, b)
		f.Add(slices.Concat(a, a), slices.Concat(a, b))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		m := w.learn(t, a)
		w.check(t, b)
		runtime.KeepAlive(m)
		runtime.KeepAlive(known)
	})
}
