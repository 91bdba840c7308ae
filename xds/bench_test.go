package xds_test

import (
	"fmt"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/xds"
)

func many(n int) (resources []*discoveryv3.Resource) {
	for i := range n {
		resources = append(resources, res(cds, fmt.Sprint("c", i, "=1")))
	}
	return resources
}

// assignment has ten hosts.
func assignment(i int, port uint32) *discoveryv3.Resource {
	hosts := new(endpointv3.LocalityLbEndpoints)
	for h := range 10 {
		address := &corev3.SocketAddress{Address: fmt.Sprintf("10.%d.%d.%d", i/256, i%256, h), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port}}
		hosts.LbEndpoints = append(hosts.LbEndpoints, &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{
			Endpoint: &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: address}}},
		}})
	}
	a := &endpointv3.ClusterLoadAssignment{ClusterName: fmt.Sprintf("outbound|80||s%d.shop.svc.cluster.local", i), Endpoints: []*endpointv3.LocalityLbEndpoints{hosts}}
	return &discoveryv3.Resource{Name: a.GetClusterName(), Resource: must(anypb.New(a))}
}

// loaded starts a client that holds n assignments by name. The function passes it a response and waits for the answer.
func loaded(b *testing.B, delta bool, n int) (all []byte, exchange func([]byte)) {
	var names list
	var resources []*discoveryv3.Resource
	for i := range n {
		resources = append(resources, assignment(i, 80))
		names = append(names, resources[i].GetName())
	}
	requests := make(chan struct{})
	conn := &pipe{responses: make(chan []byte), sent: func(proto.Message, error) { requests <- struct{}{} }}
	c := must(xds.NewTransportClient(conn, xds.Options{Delta: delta}))
	b.Cleanup(c.Close)
	must(xds.WatchRaw(c, eds, rawOptions{Names: names}, func(xds.Update[[]byte]) error { return nil }))
	<-requests
	all, exchange = encode(delta, eds, nil, resources...), func(wire []byte) {
		conn.responses <- wire
		<-requests
	}
	exchange(all)
	b.ReportAllocs()
	return all, exchange
}

// BenchmarkResend compares a SotW resend of 10,000 unchanged assignments, up to the encoded ACK, with decoding them.
func BenchmarkResend(b *testing.B) {
	all, exchange := loaded(b, false, 10_000)
	b.Run("client", func(b *testing.B) {
		for b.Loop() {
			exchange(all)
		}
	})
	b.Run("unmarshal", func(b *testing.B) {
		for b.Loop() {
			var response discoveryv3.DiscoveryResponse
			err := proto.Unmarshal(all, &response)
			for _, r := range response.GetResources() {
				if err == nil {
					err = proto.Unmarshal(r.GetValue(), new(endpointv3.ClusterLoadAssignment))
				}
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkDeltaChange(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		b.Run(fmt.Sprint("among=", n), func(b *testing.B) {
			_, exchange := loaded(b, true, n)
			changes := [2][]byte{encode(true, eds, nil, assignment(7, 81)), encode(true, eds, nil, assignment(7, 82))}
			for i := 0; b.Loop(); i++ {
				exchange(changes[i%2])
			}
		})
	}
}

// BenchmarkWatchForEachName gives each of 10,000 assignments a watch of its own.
func BenchmarkWatchForEachName(b *testing.B) {
	var resources []*discoveryv3.Resource
	for i := range 10_000 {
		resources = append(resources, assignment(i, 80))
	}
	all := encode(true, eds, nil, resources...)
	start := func(b *testing.B) (subs []*xds.Subscription, exchange func([]byte), stop func()) {
		answers, begin := make(chan struct{}), make(chan struct{})
		conn := &pipe{responses: make(chan []byte), sent: func(m proto.Message, _ error) {
			if len(m.(*discoveryv3.DeltaDiscoveryRequest).GetResourceNamesUnsubscribe()) == 0 {
				answers <- struct{}{}
			}
		}}
		c := must(xds.NewTransportClient(conn, xds.Options{Delta: true, Start: begin}))
		for _, r := range resources {
			subs = append(subs, must(xds.WatchRaw(c, eds, rawOptions{Names: list{r.GetName()}}, func(xds.Update[[]byte]) error { return nil })))
		}
		close(begin)
		<-answers
		exchange = func(wire []byte) {
			conn.responses <- wire
			<-answers
		}
		exchange(all)
		b.ReportAllocs()
		return subs, exchange, c.Close
	}
	b.Run("watch, load and cancel", func(b *testing.B) {
		for b.Loop() {
			subs, _, stop := start(b)
			for _, sub := range subs {
				sub.Cancel()
			}
			stop()
		}
	})
	b.Run("change", func(b *testing.B) {
		_, exchange, stop := start(b)
		defer stop()
		changes := [2][]byte{encode(true, eds, nil, assignment(7, 81)), encode(true, eds, nil, assignment(7, 82))}
		for i := 0; b.Loop(); i++ {
			exchange(changes[i%2])
		}
	})
}
