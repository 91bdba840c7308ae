package protoeq

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

var (
	cluster = new(clusterv3.Cluster).ProtoReflect().Descriptor()
	retry   = new(routev3.RetryPolicy).ProtoReflect().Descriptor()
)

// meshCluster has the shape of a service mesh's clusters.
const meshCluster = `
name: outbound|80||web.shop.svc.cluster.local
type: EDS
eds_cluster_config: {eds_config: {ads: {}, initial_fetch_timeout: 0s, resource_api_version: V3}, service_name: web}
connect_timeout: 10s
lb_policy: LEAST_REQUEST
circuit_breakers: {thresholds: {max_connections: 4294967295, max_requests: 4294967295, track_remaining: true}}
common_lb_config: {healthy_panic_threshold: {value: 12.5}, override_host_status: {statuses: [HEALTHY, DRAINING]}}
metadata: {filter_metadata: {istio: {services: [{host: web.shop.svc.cluster.local, name: web, namespace: shop}], a: 1, b: true}, x: {}}}
transport_socket_matches:
- name: tls
  match: {tlsMode: istio}
  transport_socket:
    name: tls
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
      sni: web
      common_tls_context: {alpn_protocols: [istio, h2], tls_params: {tls_minimum_protocol_version: TLSv1_2}}
- {name: plain, match: {}, transport_socket: {name: raw}}
`

func encode(tb testing.TB, text string) []byte {
	tb.Helper()
	var c clusterv3.Cluster
	if err := protoyaml.Unmarshal("", []byte(text), &c); err != nil {
		tb.Fatal(err)
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(&c)
	if err != nil {
		tb.Fatal(err)
	}
	return wire
}

func delimited(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func varint(number protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), v)
}

// shuffle reorders fields and map entries at every level, also inside Anys.
func shuffle(md protoreflect.MessageDescriptor, wire []byte, random *rand.Rand) []byte {
	var runs [][]byte
	var previous protowire.Number
	var a anypb.Any
	if md.FullName() == "google.protobuf.Any" {
		_ = proto.Unmarshal(wire, &a)
	}
	for len(wire) > 0 {
		number, _, size := protowire.ConsumeField(wire)
		fd, part := md.Fields().ByNumber(number), wire[:size]
		inner := fd.Message()
		if m, err := a.UnmarshalNew(); err == nil && fd.Name() == "value" {
			inner = m.ProtoReflect().Descriptor()
		}
		if inner != nil {
			body, _ := protowire.ConsumeBytes(part[protowire.SizeTag(number):])
			part = delimited(number, shuffle(inner, body, random))
		}
		if number != previous || !fd.IsList() {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], part...)
		wire, previous = wire[size:], number
	}
	random.Shuffle(len(runs), func(i, j int) { runs[i], runs[j] = runs[j], runs[i] })
	return slices.Concat(runs...)
}

type pair struct {
	name string
	md   protoreflect.MessageDescriptor
	a, b []byte
	want bool
}

func pairs(tb testing.TB) []pair {
	y := func(text string) []byte { return encode(tb, text) }
	text := func(number protowire.Number, s string) []byte { return delimited(number, []byte(s)) }
	socket := func(url string, value ...[]byte) []byte {
		return delimited(24, delimited(3, text(1, url), delimited(2, value...)))
	}
	const tls, codes = "x/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", 7
	join := slices.Concat[[]byte]
	option := func(key, url string) []byte { return delimited(36, text(1, key), delimited(2, text(1, url))) }
	renamed := delimited(36, text(1, "j"), text(1, "k"), delimited(2))
	return []pair{
		{"shuffled", cluster, y(meshCluster), shuffle(cluster, y(meshCluster), rand.New(rand.NewPCG(1, 1))), true},
		{"explicit defaults", cluster, nil, join(text(1, ""), varint(6, 0)), true},
		{"default in a oneof", cluster, nil, varint(2, 0), false},
		{"empty message", cluster, nil, delimited(4), false},
		{"default in a wrapper", cluster, delimited(5), delimited(5, varint(1, 0)), true},
		{"dropped bits", cluster, join(varint(6, 1), varint(39, 1)), join(varint(6, 1<<32+1), varint(39, 2)), true},
		{"last wins", cluster, text(1, "b"), join(text(1, "a"), text(1, "b")), true},
		{"reset to default", cluster, varint(6, 1), join(varint(6, 1), varint(6, 0)), false},
		{"overridden but malformed", cluster, text(1, "b"), join(text(1, "\xff"), text(1, "b")), false},
		{"merged", cluster, y("connect_timeout: 1.5s"), join(y("connect_timeout: 1s"), y("connect_timeout: 0.5s")), true},
		{"oneof order", cluster, join(varint(2, 3), delimited(38)), join(delimited(38), varint(2, 3)), false},
		{"list order", cluster, y("filters: [{name: a}, {name: b}]"), y("filters: [{name: b}, {name: a}]"), false},
		{"list length", cluster, y("filters: [{}]"), y("filters: [{}, {}]"), false},
		{"map value", cluster, y("metadata: {filter_metadata: {a: {b: 1}}}"), y("metadata: {filter_metadata: {a: {b: 2}}}"), false},
		{"map key", cluster, y("metadata: {filter_metadata: {a: {}}}"), y("metadata: {filter_metadata: {b: {}}}"), false},
		{"map key twice", cluster, delimited(36, text(1, "k")), join(delimited(36, text(1, "k"), delimited(2, text(1, "u"))), delimited(36, text(1, "k"))), true},
		{"map order", cluster, join(option("j", "u"), option("k", "v")), join(option("k", "v"), option("j", "u")), true},
		{"map values swapped", cluster, join(option("j", "u"), option("k", "v")), join(option("k", "u"), option("j", "v")), false},
		{"order of one key", cluster, join(option("k", "u"), option("k", "v")), join(option("k", "v"), option("k", "u")), false},
		{"order of a key that is set twice", cluster, join(renamed, option("k", "v")), join(option("k", "v"), renamed), false},
		{"packed", retry, delimited(codes, []byte{1, 2}), join(varint(codes, 1), delimited(codes), varint(codes, 2)), true},
		{"packed zero", retry, nil, varint(codes, 0), false},
		{"packed and cut", retry, varint(codes, 1), delimited(codes, []byte{1, 0x80}), false},
		{"linked any", cluster, socket(tls, text(2, "a"), varint(3, 1)), socket(tls, varint(3, 1), text(2, "a")), true},
		{"unlinked any", cluster, socket("x/a.B", text(2, "a"), varint(3, 1)), socket("x/a.B", varint(3, 1), text(2, "a")), false},
		{"any type", cluster, socket(tls), socket("x/a.B"), false},
		{"unknown order", cluster, join(varint(900, 1), varint(901, 1)), join(varint(901, 1), varint(900, 1)), true},
		{"unknown list order", cluster, join(varint(900, 1), delimited(900, []byte{2})), join(delimited(900, []byte{2}), varint(900, 1)), false},
		{"unknown zero", cluster, nil, varint(900, 0), false},
		{"wrong wire type", cluster, varint(6, 1), delimited(6, []byte{1}), false},
		{"truncated", cluster, text(1, "a"), append(text(1, "a"), 0x0a), false},
	}
}

func TestEqual(t *testing.T) {
	for _, p := range pairs(t) {
		if Equal(p.md, p.a, p.b) != p.want || Equal(p.md, p.b, p.a) != p.want {
			t.Errorf("%s: want %v", p.name, p.want)
		}
	}
}

// canonical decodes a message, and encodes each of its Anys again in one fixed way.
func canonical(m proto.Message, wire []byte) (_ proto.Message, ok bool) {
	m = m.ProtoReflect().New().Interface()
	if proto.Unmarshal(wire, m) != nil {
		return nil, false
	}
	return m, protorange.Range(m.ProtoReflect(), func(p protopath.Values) error {
		if v, ok := p.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if a, ok := v.Interface().(*anypb.Any); ok {
				if inner, err := a.UnmarshalNew(); err == nil {
					a.Value, _ = proto.MarshalOptions{Deterministic: true}.Marshal(inner)
				}
			}
		}
		return nil
	}) == nil
}

// compare checks Equal against decoding. What it calls equal must decode to equal messages, and what it calls different
// must differ when encoded again.
func compare(t *testing.T, m proto.Message, a, b []byte) {
	t.Helper()
	got := Equal(m.ProtoReflect().Descriptor(), a, b)
	x, okA := canonical(m, a)
	y, okB := canonical(m, b)
	if !okA || !okB {
		if got && okA != okB {
			t.Fatalf("malformed equals well-formed: %x, %x", a, b)
		}
		return
	}
	wireX, _ := proto.MarshalOptions{Deterministic: true}.Marshal(x)
	wireY, _ := proto.MarshalOptions{Deterministic: true}.Marshal(y)
	if got != bytes.Equal(wireX, wireY) && (!got || !cmp.Equal(x, y, protocmp.Transform(), cmpopts.EquateNaNs())) {
		t.Fatalf("Equal is %v for\n%x\n%x", got, a, b)
	}
}

func TestShuffledAndDamaged(t *testing.T) {
	random, wire := rand.New(rand.NewPCG(2, 2)), encode(t, meshCluster)
	for range 1000 {
		other := shuffle(cluster, wire, random)
		if !Equal(cluster, wire, other) {
			t.Fatalf("%x differs", other)
		}
		other[random.IntN(len(other))] ^= 1 << random.IntN(8)
		compare(t, new(clusterv3.Cluster), wire, other)
	}
}

// Marshal writes maps in any order.
func TestOneEncodersOutputTakesTheShortWay(t *testing.T) {
	const inAny = `typed_extension_protocol_options: {k: {"@type": type.googleapis.com/envoy.config.core.v3.Metadata, filter_metadata: {p: {}, q: {}}}}`
	random, wire := rand.New(rand.NewPCG(3, 3)), encode(t, meshCluster+inAny)
	var c clusterv3.Cluster
	if err := proto.Unmarshal(wire, &c); err != nil {
		t.Fatal(err)
	}
	options := c.GetTypedExtensionProtocolOptions()["k"]
	half := len(options.GetValue()) / 2
	options.Value = slices.Concat(options.GetValue()[half:], options.GetValue()[:half])
	for range 1000 {
		other, err := proto.Marshal(&c)
		if err != nil || !permuted(layoutOf(cluster), wire, other, 0) {
			t.Fatalf("%x is not recognised: %v", other, err)
		}
		other[random.IntN(len(other))] ^= 1 << random.IntN(8)
		if permuted(layoutOf(cluster), wire, other, 0) {
			t.Fatalf("%x is damaged, but taken for equal", other)
		}
	}
}

func TestDeepNesting(t *testing.T) {
	md := new(anypb.Any).ProtoReflect().Descriptor()
	a, b := []byte(nil), delimited(1)
	for depth := 1; depth <= maxDepth; depth++ {
		if !Equal(md, a, b) {
			t.Fatalf("different at depth %d", depth)
		}
		url := delimited(1, []byte("x/google.protobuf.Any"))
		a, b = slices.Concat(url, delimited(2, a)), slices.Concat(url, delimited(2, b))
	}
	if Equal(md, a, b) {
		t.Error("compared past the limit")
	}
}

// A shared start makes equal pairs likely, and overridden fields too.
func FuzzEqual(f *testing.F) {
	for _, p := range pairs(f) {
		f.Add([]byte(nil), p.a, p.b)
	}
	f.Fuzz(func(t *testing.T, shared, a, b []byte) {
		for _, m := range []proto.Message{new(clusterv3.Cluster), new(routev3.RetryPolicy)} {
			compare(t, m, slices.Concat(shared, a), slices.Concat(shared, b))
			compare(t, m, slices.Concat(a, b), slices.Concat(b, a))
			if x, ok := canonical(m, a); ok {
				wire, _ := proto.Marshal(x)
				compare(t, m, a, wire)
			}
		}
	})
}

func BenchmarkEqual(b *testing.B) {
	wire := encode(b, meshCluster)
	for name, other := range map[string][]byte{
		"maps reordered": bytes.Replace(wire, []byte("\x0a\x07\x0a\x01b\x12\x02\x20\x01"), []byte("\x0a\x07\x12\x02\x20\x01\x0a\x01b"), 1),
		"all reordered":  shuffle(cluster, wire, rand.New(rand.NewPCG(1, 1))),
		"different":      bytes.Replace(wire, []byte("|80|"), []byte("|81|"), 1),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if Equal(cluster, wire, other) == (name == "different") {
					b.Fatal("wrong answer")
				}
			}
		})
	}
	b.Run("unmarshal", func(b *testing.B) {
		for b.Loop() {
			if err := proto.Unmarshal(wire, new(clusterv3.Cluster)); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func TestHugeMessagesTakeBoundedMemory(t *testing.T) {
	md, name := new(routev3.RouteConfiguration).ProtoReflect().Descriptor(), []byte{1<<3 | 2, 1, 'a'}
	emptyHosts := bytes.Repeat([]byte{2<<3 | 2, 0}, 2*maxRecords)
	for _, wire := range [][]byte{emptyHosts, slices.Concat(name, name, emptyHosts)} {
		var c comparer
		allocations := testing.AllocsPerRun(1, func() {
			if c.message(layoutOf(md), name, wire) {
				t.Error("they are equal")
			}
		})
		if cap(c.stack) >= 2*maxRecords || allocations > 100 {
			t.Errorf("%d records and %v allocations", cap(c.stack), allocations)
		}
	}
}
