package assignment

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

// meshAssignment is shaped like Istio's.
func meshAssignment(id, hosts int, metadata bool) *endpointv3.ClusterLoadAssignment {
	group := &endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{Region: "east", Zone: "a"}, LoadBalancingWeight: wrapperspb.UInt32(uint32(hosts))}
	field := func(key, value string) *structpb.Struct {
		return &structpb.Struct{Fields: map[string]*structpb.Value{key: structpb.NewStringValue(value)}}
	}
	for i := id * hosts; i < (id+1)*hosts; i++ {
		socket := &corev3.SocketAddress{Address: fmt.Sprintf("127.%d.%d.%d", byte(i>>16), byte(i>>8), byte(i)), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: 8080}}
		address := &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}}
		e := &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: address}}, LoadBalancingWeight: wrapperspb.UInt32(1)}
		if metadata {
			e.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{
				TransportSocketNamespace: field("tlsMode", "istio"),
				"istio":                  field("workload", fmt.Sprintf("web-%d;shop;web;v1;Kubernetes", i)),
			}}
		}
		group.LbEndpoints = append(group.LbEndpoints, e)
	}
	return &endpointv3.ClusterLoadAssignment{ClusterName: fmt.Sprintf("outbound|8080||web-%d.shop.test", id), Endpoints: []*endpointv3.LocalityLbEndpoints{group}}
}

func TestAllocationsDoNotGrowWithEndpoints(t *testing.T) {
	wire, r := marshal(t, meshAssignment(0, 1000, true)), config.NewReport(Fields)
	if n := testing.AllocsPerRun(5, func() { Decode(wire, r) }); n > 5 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkDecode(b *testing.B) {
	for _, shape := range []struct {
		hosts    int
		metadata bool
	}{{10, true}, {10_000, true}, {10_000, false}} {
		name, wire := fmt.Sprintf("hosts=%d/metadata=%t", shape.hosts, shape.metadata), marshal(b, meshAssignment(1, shape.hosts, shape.metadata))
		b.Run(name+"/hearth", func(b *testing.B) {
			b.ReportAllocs()
			for r := config.NewReport(Fields); b.Loop(); {
				Decode(wire, r)
			}
		})
		b.Run(name+"/again", func(b *testing.B) {
			d := newDecoder()
			var last *Assignment
			copies, r := [][]byte{wire, slices.Clone(wire)}, config.NewReport(Fields)
			for i := 0; b.Loop(); i ^= 1 {
				next := d.decode(copies[i], r)
				runtime.KeepAlive(last)
				last = next
			}
		})
		b.Run(name+"/unmarshal_and_validate", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				m := new(endpointv3.ClusterLoadAssignment)
				if proto.Unmarshal(wire, m) != nil || m.ValidateAll() != nil {
					b.Fatal("invalid")
				}
			}
		})
	}
}

// BenchmarkEqual compares two encodings of 10,000 endpoints, whose maps are in random order.
func BenchmarkEqual(b *testing.B) {
	var both [2]*Assignment
	for i := range both {
		wire, err := proto.Marshal(meshAssignment(0, 10_000, true))
		if err != nil {
			b.Fatal(err)
		}
		both[i] = decode(b, wire)
	}
	for b.Loop() {
		if !both[0].Equal(both[1]) {
			b.Fatal("unequal")
		}
	}
}
