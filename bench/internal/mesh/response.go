package mesh

import (
	"runtime"
	"slices"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
)

// Pack encodes m, always to the same bytes. It panics if m cannot be encoded.
func Pack(m proto.Message) *anypb.Any {
	packed := new(anypb.Any)
	if err := anypb.MarshalFrom(packed, m, proto.MarshalOptions{Deterministic: true}); err != nil {
		panic(err)
	}
	return packed
}

// Response holds resources of one type, of which there is at least one.
func Response(resources ...*anypb.Any) *discoveryv3.DiscoveryResponse {
	return &discoveryv3.DiscoveryResponse{TypeUrl: resources[0].GetTypeUrl(), Resources: resources}
}

// Responses returns all of the mesh's clusters, then all of its assignments.
func (m Mesh) Responses() []*discoveryv3.DiscoveryResponse {
	clusters, assignments := make([]*anypb.Any, m.Clusters), make([]*anypb.Any, m.Clusters)
	var wg sync.WaitGroup
	workers := runtime.GOMAXPROCS(0)
	for first := range workers {
		wg.Go(func() {
			for i := first; i < m.Clusters; i += workers {
				clusters[i], assignments[i] = Pack(m.Cluster(i)), Pack(m.Assignment(i))
			}
		})
	}
	wg.Wait()
	return []*discoveryv3.DiscoveryResponse{Response(clusters...), Response(assignments...)}
}

// Reordered returns a generated response with the same meaning in other bytes: the entries of every map are reversed,
// also inside an Any.
func Reordered(r *discoveryv3.DiscoveryResponse) *discoveryv3.DiscoveryResponse {
	resources := make([]*anypb.Any, len(r.GetResources()))
	for i, a := range r.GetResources() {
		resources[i] = &anypb.Any{TypeUrl: a.GetTypeUrl(), Value: reverseMaps(describe(a.GetTypeUrl()), a.GetValue())}
	}
	return Response(resources...)
}

func describe(url string) protoreflect.MessageDescriptor {
	t, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	if err != nil {
		panic(err) // this package links every type that it generates
	}
	return t.Descriptor()
}

func reverseMaps(message protoreflect.MessageDescriptor, wire []byte) []byte {
	var fields [][]byte
	var packed protoreflect.MessageDescriptor // what an Any holds
	var previous protowire.Number
	run := 0 // where the fields of that number start
	for len(wire) > 0 {
		number, _, size := protowire.ConsumeField(wire)
		field, raw := message.Fields().ByNumber(number), wire[:size]
		wire = wire[size:]
		inner, tag := field.Message(), protowire.SizeTag(number)
		if message.FullName() == "google.protobuf.Any" {
			inner = packed
			if field.Name() == "type_url" {
				url, _ := protowire.ConsumeString(raw[tag:])
				packed = describe(url)
			}
		}
		if inner != nil {
			body, _ := protowire.ConsumeBytes(raw[tag:])
			raw = protowire.AppendBytes(slices.Clone(raw[:tag]), reverseMaps(inner, body))
		}
		if number != previous || !field.IsMap() {
			previous, run = number, len(fields)
		}
		fields = slices.Insert(fields, run, raw)
	}
	return slices.Concat(fields...)
}
