package assignment

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

func fromYAML[M proto.Message](t testing.TB, fields string, m M) M {
	t.Helper()
	if err := protoyaml.Unmarshal("test.yaml", []byte("---\n{"+fields+"}"), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func marshal(t testing.TB, m proto.Message) []byte {
	t.Helper()
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func encode(t testing.TB, fields string) []byte {
	t.Helper()
	return marshal(t, fromYAML(t, fields, new(endpointv3.ClusterLoadAssignment)))
}

func decode(t testing.TB, wire []byte) *Assignment {
	t.Helper()
	r := config.NewReport(Fields)
	a := Decode(wire, r)
	if a == nil {
		t.Fatal(r.Err())
	}
	return a
}

// delimit encodes one field.
func delimit(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

const (
	loopback = "address: {socket_address: {address: 127.0.0.1, port_value: 80}}"
	full     = `cluster_name: web,
		policy: {overprovisioning_factor: 200, endpoint_stale_after: 3s, weighted_priority_health: true,
			drop_overloads: [{category: shed, drop_percentage: {numerator: 25, denominator: TEN_THOUSAND}}]},
		endpoints: [
			{locality: {region: r, zone: z, sub_zone: s}, load_balancing_weight: 7, priority: 128, metadata: {filter_metadata: {a: {b: c}}},
			 lb_endpoints: [
				{endpoint: {` + loopback + `}},
				{endpoint: {address: {socket_address: {address: "0:0::1", port_value: 0}}, hostname: six,
					health_check_config: {port_value: 81, hostname: probe, ` + loopback + `, disable_active_health_check: true}},
				 health_status: DRAINING, load_balancing_weight: 300,
				 metadata: {filter_metadata: {envoy.lb: {v: one, n: 2, list: [x, true, null, {k: 1}]}, istio: {}}}}]},
			{},
			{lb_endpoints: [{endpoint: {address: {pipe: {path: /a}}}}]}]`
)

func one(endpoint string) string {
	return "cluster_name: web, endpoints: [{lb_endpoints: [{" + endpoint + "}]}]"
}

func TestEveryFieldIsRead(t *testing.T) {
	wire := encode(t, full)
	for name, a := range map[string]*Assignment{
		"wire":  newDecoder().readWire(wire, nil),
		"proto": FromProto(fromYAML(t, full, new(endpointv3.ClusterLoadAssignment)), false, config.NewReport(Fields)),
	} {
		if a == nil || len(a.Groups) != 3 || a.Len() != 3 {
			t.Fatalf("%s: got %+v", name, a)
		}
		g := a.Groups[0]
		plain, rich, pipe := &g.Endpoints[0], &g.Endpoints[1], &a.Groups[2].Endpoints[0]
		version, _ := rich.Metadata.Value(BalancingNamespace, "v")
		for i, pair := range [][2]any{
			{a.Name, "web"}, {a.Policy, Policy{200, true, 2500, "shed", 3 * time.Second}},
			{g.Locality, NewLocality("r", "z", "s")}, {g.Weight, uint32(7)}, {g.Priority, uint32(128)},
			{g.Metadata.Struct("a").GetFields()["b"].GetStringValue(), "c"},
			{*plain, Endpoint{Address: IPAddress(netip.MustParseAddrPort("127.0.0.1:80")), Weight: 1}},
			{plain.CheckAddress(), plain.Address},
			{rich.Address.String(), "[::1]:0"}, {rich.Hostname(), "six"}, {rich.Weight, uint32(300)},
			{rich.Health, corev3.HealthStatus_DRAINING}, {version.Text(), "one"},
			{rich.HealthCheck(), HealthCheck{plain.Address, 81, true, "probe"}}, {rich.CheckAddress().String(), "127.0.0.1:81"},
			{pipe.Address.Network() + " " + pipe.Address.String(), "unix /a"},
		} {
			if pair[0] != pair[1] {
				t.Errorf("%s, check %d: got %v, want %v", name, i, pair[0], pair[1])
			}
		}
	}
}

// rejected gives, for some assignments, the end of the path of the field at fault. A leading ? means unsupported.
func rejected() map[string]string {
	socket := func(fields string) string { return one("endpoint: {address: {socket_address: {" + fields + "}}}") }
	const heavy = "load_balancing_weight: 3000000000"
	const host = "endpoint: {" + loopback + "}"
	return map[string]string{
		"endpoints: [{}]": "cluster_name",
		"cluster_name: web, endpoints: [{priority: 129}]":                                                    "endpoints[0].priority",
		"cluster_name: web, endpoints: [{load_balancing_weight: 0}]":                                         "endpoints[0].load_balancing_weight",
		"cluster_name: web, endpoints: [{" + heavy + "}, {priority: 1, " + heavy + "}, {" + heavy + "}]":     "endpoints[2].load_balancing_weight",
		"cluster_name: web, endpoints: [{load_balancer_endpoints: {}}]":                                      "?load_balancer_endpoints",
		"cluster_name: web, policy: {overprovisioning_factor: 0}":                                            "policy.overprovisioning_factor",
		"cluster_name: web, policy: {endpoint_stale_after: 0s}":                                              "policy.endpoint_stale_after",
		"cluster_name: web, policy: {drop_overloads: [{category: a}, {category: b}]}":                        "?policy.drop_overloads",
		"cluster_name: web, policy: {drop_overloads: [{category: a, drop_percentage: {numerator: 429497}}]}": "policy.drop_overloads[0].drop_percentage",

		one(host + ", " + heavy + "}, {" + host + ", " + heavy): "lb_endpoints[1].load_balancing_weight",
		one(host + ", load_balancing_weight: 0"):                "lb_endpoints[0].load_balancing_weight",
		one(host + ", health_status: 9"):                        "?lb_endpoints[0].health_status",
		one(host + `, metadata: {filter_metadata: {"": {}}}`):   "metadata.filter_metadata[]",
		one(""):                 "lb_endpoints[0].endpoint.address",
		one("endpoint_name: a"): "?lb_endpoints[0].endpoint_name",

		one("endpoint: {address: {envoy_internal_address: {server_listener_name: a}}}"):       "?address.envoy_internal_address",
		one("endpoint: {address: {pipe: {path: /" + strings.Repeat("a", maxPath) + "}}}"):     "address.pipe.path",
		one("endpoint: {address: {pipe: {path: /a}}, health_check_config: {port_value: 80}}"): "health_check_config.port_value",
		one("endpoint: {" + loopback + ", health_check_config: {port_value: 65536}}"):         "health_check_config.port_value",

		socket("address: web.test, port_value: 80"):                 "?socket_address.address",
		socket("address: 127.0.0.1, port_value: 65536"):             "socket_address.port_value",
		socket("address: 127.0.0.1"):                                "socket_address.port_specifier",
		socket("address: 127.0.0.1, named_port: http"):              "?socket_address.named_port",
		socket("address: 127.0.0.1, port_value: 80, protocol: UDP"): "?socket_address.protocol",
	}
}

func TestBadAssignmentsAreRejectedByField(t *testing.T) {
	for fields, want := range rejected() {
		r := config.NewReport(Fields)
		a := Decode(encode(t, fields), r)
		path, unsupported := strings.CutPrefix(want, "?")
		findings, _ := errors.AsType[config.Findings](r.Err())
		if a != nil || len(findings) == 0 || !strings.HasSuffix(findings[0].Path, path) || errors.Is(findings[0], errors.ErrUnsupported) != unsupported {
			t.Errorf("%s: got %v, want %s", fields, r.Err(), want)
		}
	}
}

// unusual returns valid assignments that the wire reader leaves alone. Each has one endpoint, at 127.0.0.1:80.
func unusual(t testing.TB) map[string][]byte {
	host := marshal(t, fromYAML(t, "endpoint: {"+loopback+"}", new(endpointv3.LbEndpoint)))
	with := func(more ...[]byte) []byte {
		return slices.Concat(delimit(1, []byte("web")), delimit(2, delimit(2, host, slices.Concat(more...))))
	}
	return map[string][]byte{
		"ignored field":             encode(t, one("endpoint: {"+loopback+", observability_name: x}")),
		"several addresses":         encode(t, one("endpoint: {"+loopback+", additional_addresses: [{"+loopback+"}]}")),
		"unknown field":             with(delimit(99)),
		"unknown field in metadata": with(delimit(3, delimit(1, delimit(1, []byte("a")), delimit(2, []byte{15 << 3, 1})))),
		"message in two parts":      with(delimit(1, delimit(3, []byte("name")))),
		"padded number":             with([]byte{2 << 3, 0x81, 0}),
		"value before key":          with(delimit(3, delimit(1, delimit(2), delimit(1, []byte("a"))))),
		"typed metadata":            with(delimit(3, delimit(2, delimit(1, []byte("a")), delimit(2)))),
	}
}

func TestUnusualEncodingsFallBack(t *testing.T) {
	for name, wire := range unusual(t) {
		r := config.NewReport(Fields)
		a := Decode(wire, r)
		if newDecoder().readWire(wire, nil) != nil || a == nil || a.Len() != 1 || a.Groups[0].Endpoints[0].Address.String() != "127.0.0.1:80" {
			t.Errorf("%s: got %+v, error %v", name, a, r.Err())
		}
		if reported := len(r.Ignored()) == 1; reported != strings.HasSuffix(name, "field") {
			t.Errorf("%s: got notes %v", name, r.Ignored())
		}
	}
}

func TestLimitsRefuseBeforeAllocating(t *testing.T) {
	for want, groups := range map[string][]byte{
		"endpoints exceed":  delimit(2, slices.Repeat(delimit(2), maxEndpoints+1)),
		"localities exceed": slices.Repeat(delimit(2), maxGroups+1),
	} {
		wire, r := slices.Concat(delimit(1, []byte("web")), groups), config.NewReport(Fields)
		if n := testing.AllocsPerRun(1, func() { Decode(wire, r) }); n > 50 || r.Err() == nil || !strings.Contains(r.Err().Error(), want) {
			t.Errorf("got %.100v after %v allocations, want %q", r.Err(), n, want)
		}
	}
}

func TestNamesAreForDNSClusters(t *testing.T) {
	m := fromYAML(t, one("endpoint: {address: {socket_address: {address: web.test, port_value: 80}}}, load_balancing_weight: 2"), new(endpointv3.ClusterLoadAssignment))
	if FromProto(m, false, config.NewReport(Fields)) != nil {
		t.Error("a name was accepted")
	}
	e := &FromProto(m, true, config.NewReport(Fields)).Groups[0].Endpoints[0]
	resolved := e.Resolved(IPAddress(netip.MustParseAddrPort("[fe80::1%lo]:80")))
	got := []any{e.Address.IsName(), e.Address.String(), e.Hostname(), resolved.Address.String(), resolved.Address.Host(), resolved.Hostname(), resolved.Weight}
	if diff := cmp.Diff([]any{true, "web.test:80", "", "[fe80::1%lo]:80", "fe80::1%lo", "web.test", uint32(2)}, got); diff != "" {
		t.Error(diff)
	}
	if empty := FromProto(nil, false, config.NewReport(Fields)); !empty.Equal(Empty("")) {
		t.Errorf("no assignment gave %+v", empty)
	}
}

func TestEqualSeesEveryChange(t *testing.T) {
	a := decode(t, encode(t, full))
	if !a.Equal(decode(t, encode(t, full))) || a.Equal(nil) {
		t.Fatal("wrong on the same assignment, or on nil")
	}
	for from, to := range map[string]string{
		"web": "api", "200": "100", "3s": "4s", "25": "26", "zone: z": "zone: y", "weight: 7": "weight: 8", "128": "1", "b: c": "b: d",
		"0:0::1": "::2", "six": "sex", "81": "82", "DRAINING": "HEALTHY", "300": "301", "v: one": "v: two", "k: 1": "k: 2", "/a": "/b", "{},": "",
	} {
		if a.Equal(decode(t, encode(t, strings.Replace(full, from, to, 1)))) {
			t.Errorf("missed the change from %s to %s", from, to)
		}
	}
}

func TestMetadataIsComparedByMeaning(t *testing.T) {
	entry := func(key string, value ...[]byte) []byte {
		return delimit(1, delimit(1, []byte(key)), delimit(2, value...))
	}
	text := func(key, value string) []byte { return entry(key, delimit(3, []byte(value))) }
	metadata := func(parts ...[]byte) Metadata { return Metadata{string(slices.Concat(parts...))} }
	a, b := text("a", "1"), text("b", "2")
	want := metadata(entry("x", a, entry("s", delimit(5, a, b))), entry("y", a, b))
	for name, test := range map[string]struct {
		other Metadata
		equal bool
	}{
		"namespaces and keys": {metadata(entry("y", b, a), entry("x", entry("s", delimit(5, a, b)), a)), true},
		"nested":              {metadata(entry("x", a, entry("s", delimit(5, b, a))), entry("y", a, b)), true},
		"overridden":          {metadata(entry("x", text("a", "0"), a, entry("s", delimit(5, a, b))), entry("y", a, b)), true},
		"repeated":            {metadata(entry("x", a, entry("s", delimit(5, a, b))), entry("y", a, a)), false},
		"none":                {Metadata{}, false},
	} {
		if want.Equal(test.other) != test.equal || test.other.Equal(want) != test.equal {
			t.Errorf("%s: want equal to be %t", name, test.equal)
		}
		labels := LabelsOf(fromYAML(t, `a: "1", s: {b: "2", a: "1"}`, new(structpb.Struct)))
		if test.other.Matches("x", labels) == test.other.IsZero() || test.other.Matches("y", labels) || !test.other.Matches("z", nil) {
			t.Errorf("%s: labels match wrongly", name)
		}
	}
}

func TestCheckedKeepsTheEndpointsOfParts(t *testing.T) {
	want := Of(netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2"))
	endpoints := want.Groups[0].Endpoints
	filled, err := Of().Filled([]*Part{NewPart(0, endpoints[:1]), NewPart(0, endpoints[1:])})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := filled.Checked(); err != nil || !got.Equal(want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}
