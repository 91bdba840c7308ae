package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/server"
)

// onDemand compares the heaps of two clients that use ten clusters: one fetches those, and the other takes all.
func (s *suite) onDemand(ctx context.Context) error {
	const used = 10
	r, err := s.serve(ctx, sized(s.clusters, s.hosts))
	if err != nil {
		return err
	}
	r.useDelta = true
	heapOf := func(bootstrap string, samples *[]float64) func() error {
		return func() error {
			before := liveHeap()
			srv, err := s.newServer(bootstrap, r.address)
			if err != nil {
				return err
			}
			defer srv.Close()
			err = s.start(ctx, srv)
			for i := 0; i < used && err == nil; i++ {
				err = fetchAndPick(ctx, srv, mesh.Name(i*s.clusters/used))
			}
			err = errors.Join(err, r.sync())
			*samples = append(*samples, liveHeap()-before)
			return err
		}
	}
	var few, all []float64
	withoutCDS := strings.Replace(r.bootstrap(), "cds_config:", "# cds_config:", 1)
	if err := s.repeat(ctx, describe(r.mesh), s.count, heapOf(r.bootstrap(), &all), heapOf(withoutCDS, &few)); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "OnDemand", Work: fmt.Sprintf("Heap with %d of %s clusters, by on-demand CDS", used, report.Grouped(s.clusters)),
		Unit: report.Bytes, Hearth: few, Floor: report.Of("with all", all), Target: new(0.02),
	})
	return nil
}

func fetchAndPick(ctx context.Context, srv *server.Server, name string) error {
	c, err := srv.FetchCluster(ctx, name)
	if err != nil {
		return err
	}
	return pickOnce(c)
}

const collection = "xdstp://bench/envoy.config.endpoint.v3.LbEndpoint/zone/"

// member is one resource of LEDS, in the wrapper that names it.
func member(m mesh.Mesh, host int, port uint16) *anypb.Any {
	address := &corev3.SocketAddress{Address: m.Address(0, host).Addr().String(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)}}
	endpoint := &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: address}}}
	return mesh.Pack(&discoveryv3.Resource{
		Name: fmt.Sprintf("%s%07d", collection, host), Resource: mesh.Pack(&endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: endpoint}}),
	})
}

func members(resources ...*anypb.Any) *discoveryv3.DiscoveryResponse {
	return &discoveryv3.DiscoveryResponse{TypeUrl: xdstype.Endpoint.URL, Resources: resources}
}

// leds measures a change of one host in a large collection, and in one of a hundredth of its size.
func (s *suite) leds(ctx context.Context) error {
	var samples [2][]float64
	var steps []func() error
	sizes := [2]int{10 * s.wideHosts, max(s.wideHosts/10, 1)}
	for i, size := range sizes {
		m := sized(1, size)
		all := make([]*anypb.Any, size)
		for host := range all {
			all[host] = member(m, host, 8080)
		}
		ads := &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}}
		assignment := &endpointv3.ClusterLoadAssignment{ClusterName: mesh.Name(0), Endpoints: []*endpointv3.LocalityLbEndpoints{{
			LoadBalancingWeight: wrapperspb.UInt32(1),
			LbConfig: &endpointv3.LocalityLbEndpoints_LedsClusterLocalityConfig{
				LedsClusterLocalityConfig: &endpointv3.LedsClusterLocalityConfig{LedsConfig: ads, LedsCollectionName: collection + "*"},
			},
		}}}
		r, err := s.serve(ctx, sized(1, 1), mesh.Response(mesh.Pack(assignment)), members(all...))
		if err != nil {
			return err
		}
		r.useDelta = true
		steps = append(steps, func() error {
			c, err := s.moveMember(ctx, r, m)
			samples[i] = append(samples[i], c.cpu)
			return err
		})
	}
	if err := s.repeat(ctx, "changes over LEDS", s.count, steps...); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "LEDS", Work: "One host changed over LEDS, among " + report.Grouped(sizes[0]) + ": CPU", Unit: report.CPU,
		Hearth: samples[0], Floor: report.Of("among "+report.Grouped(sizes[1]), samples[1]), Target: new(2.0),
	})
	return nil
}

// moveMember returns the cost of one change in a cluster that is in use, up to its ACK and a pick. The changes are spread over the
// collection. They are checked afterwards, since to list the hosts costs more than a change.
func (s *suite) moveMember(ctx context.Context, r *rig, m mesh.Mesh) (cost, error) {
	const rounds = 100
	srv, err := s.loaded(ctx, r)
	if err != nil {
		return cost{}, err
	}
	defer srv.Close()
	cluster, ports := srv.Cluster(mesh.Name(0)), map[int]uint16{}
	var pushes [rounds]push
	for i := range pushes {
		host := i * m.Hosts / rounds
		ports[host] = uint16(9000 + i)
		pushes[i], err = r.prepare(members(member(m, host, ports[host])))
		if err != nil {
			return cost{}, err
		}
	}
	if err := pickOnce(cluster); err != nil {
		return cost{}, err
	}
	runtime.GC()
	c, err := s.profiled(func() (err error) {
		for _, p := range pushes {
			err = errors.Join(err, r.send(p), r.sync())
			srv.Clusters() // it returns after the batch that the ACK came from
			err = errors.Join(err, pickOnce(cluster))
		}
		return err
	})
	hosts := cluster.Hosts()
	for host, port := range ports {
		want := netip.AddrPortFrom(m.Address(0, host).Addr(), port).String()
		if err == nil && (len(hosts) != m.Hosts || hosts[host].Host.Addr().String() != want) {
			err = errors.New("a change over LEDS took no effect")
		}
	}
	return cost{cpu: c.cpu / rounds}, err
}
