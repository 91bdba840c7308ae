package assignment

import (
	"maps"
	"slices"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// agree checks Decode against the path through proto.Unmarshal, and the accessors of metadata against decoded protos.
func agree(t *testing.T, wire []byte) {
	got, want := config.NewReport(Fields), config.NewReport(Fields)
	a, reference := Decode(wire, got), decodeProto(wire, want)
	if (a == nil) != (got.Err() != nil) || (a == nil) != (reference == nil) || got.Ignored().Error() != want.Ignored().Error() {
		t.Fatalf("%x: got error %v and notes %v, want %v and %v", wire, got.Err(), got.Ignored(), want.Err(), want.Ignored())
	}
	if a == nil {
		return
	}
	if !a.Equal(reference) {
		t.Fatalf("%x: got %+v, want %+v", wire, a, reference)
	}
	m := new(endpointv3.ClusterLoadAssignment)
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(wire, m); err != nil {
		t.Fatal(err)
	}
	for i, group := range m.GetEndpoints() {
		if group.GetLedsClusterLocalityConfig() != nil { // the API says to ignore its lb_endpoints
			continue
		}
		for j, e := range group.GetLbEndpoints() {
			metadata := a.Groups[i].Endpoints[j].Metadata
			for namespace, fields := range e.GetMetadata().GetFilterMetadata() {
				if !proto.Equal(metadata.Struct(namespace), fields) || !metadata.Matches(namespace, LabelsOf(fields)) {
					t.Fatalf("%x: namespace %q is %v, want %v", wire, namespace, metadata.Struct(namespace), fields)
				}
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(f, full))
	f.Add(marshal(f, meshAssignment(0, 2, true)))
	for _, fields := range slices.Sorted(maps.Keys(rejected())) {
		f.Add(encode(f, fields))
	}
	odd := unusual(f)
	for _, name := range slices.Sorted(maps.Keys(odd)) {
		f.Add(odd[name])
	}
	f.Fuzz(agree)
}

func TestReadersAgreeOnEveryDamagedByte(t *testing.T) {
	wire := encode(t, full)
	for i, b := range wire {
		agree(t, wire[:i])
		for _, other := range []byte{0, 1, b + 1, b - 1, b + 8, b - 8, b ^ 2, b ^ 0x80, 0xff} {
			damaged := slices.Clone(wire)
			damaged[i] = other
			agree(t, damaged)
		}
	}
}

func FuzzMetadataEqual(f *testing.F) {
	for _, pair := range [][2]string{{"x: {a: b, c: d}, y: {}", "x: {a: d, c: b}, y: {}"}, {"x: {a: [1, {b: c}]}", "x: {a: [1, {b: c}]}"}} {
		encoded := func(fields string) string {
			return decode(f, encode(f, one("endpoint: {"+loopback+"}, metadata: {filter_metadata: {"+fields+"}}"))).Groups[0].Endpoints[0].Metadata.wire
		}
		f.Add(encoded(pair[0]), encoded(pair[1]))
	}
	f.Fuzz(func(t *testing.T, x, y string) {
		if !plainMetadata(x) || !plainMetadata(y) {
			return
		}
		a, b := Metadata{x}, Metadata{y}
		if want := slices.Equal(marshal(t, a.Proto()), marshal(t, b.Proto())); a.Equal(b) != want {
			t.Fatalf("%v and %v: want equal to be %t", a.Proto(), b.Proto(), want)
		}
	})
}
