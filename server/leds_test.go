package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
)

const zones = "xdstp://cp/envoy.config.endpoint.v3.LbEndpoint/"

func byLEDS(names ...string) *endpointv3.ClusterLoadAssignment {
	list := ""
	for _, zone := range names {
		list += fmt.Sprintf("{locality: {zone: %s}, leds_cluster_locality_config: {leds_config: %s, leds_collection_name: %q}},", zone, ads("15s"), zones+zone+"/*")
	}
	return parse(new(endpointv3.ClusterLoadAssignment), "cluster_name: red, endpoints: [%s]", list)
}

// endpoints sends LEDS resources, each with its port. 0 is a removal, and -1 is invalid.
func (r *rig) endpoints(ports map[string]int) (nack string) {
	resources := map[string]proto.Message{}
	for name, port := range ports {
		resources[zones+name] = nil
		if port > 0 {
			resources[zones+name] = assignment("", port).GetEndpoints()[0].GetLbEndpoints()[0]
		} else if port < 0 {
			resources[zones+name] = parse(new(endpointv3.LbEndpoint), "endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 70000}}}")
		}
	}
	return r.named(leds, resources)
}

func (r *rig) wantHosts(want ...string) {
	r.t.Helper()
	var got []string
	for _, h := range r.srv.Cluster("red").Hosts() {
		got = append(got, h.Zone+h.Host.Addr().String()[len("127.0.0.1"):])
	}
	slices.Sort(got)
	same(r.t, "hosts", want, got)
}

func TestLEDS(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(clustersOnly, "")
		r.set(cds, edsCluster("red", "15s", ""))
		r.add(eds, byLEDS("a", "b"))
		r.endpoints(map[string]int{"a/1": 1, "a/2": 2})
		r.wantReady(false)
		mentions(t, r.pendingText(), `LEDS "`+zones+`b/*"`)
		r.endpoints(map[string]int{"b/*": 0})
		r.wantReady(true)
		r.wantHosts("a:1", "a:2")
		stays := r.srv.Cluster("red").Hosts()[0].Host

		mentions(t, r.endpoints(map[string]int{"a/1": -1, "a/2": 0, "b/1": 3}), "a/1", "port_value")
		r.wantHosts("a:1", "b:3")
		same(t, "the host that stays is the same", true, stays == r.srv.Cluster("red").Hosts()[0].Host)
		mentions(t, r.page("/config_dump?include_eds"), zones+"b/1")

		r.add(eds, byLEDS("a", "c"))
		pass(time.Minute)
		r.endpoints(map[string]int{"b/2": 4})
		r.wantHosts("a:1", "b:3", "b:4") // the old assignment serves, and is kept current
		r.endpoints(map[string]int{"c/1": 5})
		r.wantHosts("a:1", "c:5")
		r.wantAsked(leds, zones+"a/*", zones+"c/*")

		r.set(cds, edsCluster("red", "15s", "connect_timeout: 2s"))
		pass(time.Second)
		r.reconnect()
		r.endpoints(map[string]int{"c/1": 0, "c/2": 6})
		r.wantHosts("a:1", "c:6")
		r.wantPending()

		r.add(eds, assignment("red", 7))
		r.wantHosts(":7")
		r.wantAsked(leds)
	})
}

func TestLEDSThatNeverComes(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(clustersOnly, "")
		r.set(cds, edsCluster("red", "15s", ""))
		if nack := r.push(eds, false, byLEDS("a", "b")); !r.delta {
			mentions(t, nack, "endpoints[0].leds_cluster_locality_config.leds_config", "DELTA_GRPC")
			return
		}
		r.endpoints(map[string]int{"a/1": 1})
		pass(10 * time.Second)
		r.add(eds, byLEDS("a", "b", "c")) // which restarts no clock
		pass(5*time.Second - 1)
		r.wantReady(false)
		pass(1)
		r.wantReady(true)
		r.wantHosts("a:1")
		mentions(t, fmt.Sprint(r.srv.Status().TimedOut), "LEDS")
		r.endpoints(map[string]int{"b/1": 2})
		r.wantHosts("a:1", "b:2")
	})
}
