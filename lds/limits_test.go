package lds_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

func (r *rig) setRuntime(key string, n float64) {
	r.env.Rules.Runtime().Set(map[string]*structpb.Value{key: structpb.NewNumberValue(n)})
}

func TestListenerConnectionLimitSpansVersions(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.setRuntime("envoy.resource_limits.listener.front.connection_limit", 1)
		side := simple("side", two, say("side"))
		r.serve(simple("front", one, say("a")), side)
		first := r.connected(one)
		r.ack(listener("front", one, "traffic_direction: INBOUND, filter_chains: [{%s}]", say("b")), side)
		equal(r, "answers", r.probe(one)+" "+r.probe(two), "closed side")
		r.stat("listener.127.0.0.1_1.downstream_cx_overflow", 1)
		first.Close()
		synctest.Wait()
		equal(r, "answer", r.probe(one), "b")
	})
}

func TestGlobalConnectionLimit(t *testing.T) {
	for _, byMonitor := range []bool{false, true} {
		inMemory(t, defaults, func(r *rig) {
			r.setRuntime("overload.global_downstream_max_connections", 2)
			if byMonitor { // which outranks the runtime
				r.setRuntime("overload.global_downstream_max_connections", 20)
				r.must(r.overloadManager(`resource_monitors: [{name: envoy.resource_monitors.global_downstream_max_connections, typed_config: {
					"@type": %sdownstream_connections.v3.DownstreamConnectionsConfig, max_active_downstream_connections: 2}}]`, monitors))
			}
			r.serve(simple("a", one, say("a")), simple("b", two, say("b")),
				listener("probes", three, "ignore_global_conn_limit: true, filter_chains: [{%s}]", say("probes")))
			first, _ := r.connected(one), r.connected(two)
			equal(r, "answers", r.probe(one)+" "+r.probe(two)+" "+r.probe(three), "closed closed probes")
			r.stat("listener.127.0.0.1_2.downstream_global_cx_overflow", 1)
			first.Close()
			synctest.Wait()
			equal(r, "answer", r.probe(two), "b")
		})
	}
}

func TestConfigurationHasALimitInSum(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.env.MaxHeld = 3000
		big := strings.Repeat("x", 1000)
		a, b, c := simple("a", one, say(big)), simple("b", two, routed("web")), simple("c", three, say(big+big))
		r.publish(resource.RouteType, routes("web", "small"))
		r.serve(a, b)
		r.nack("^c: .*limit", a, b, c)
		r.matches(r.push(resource.RouteType, routes("web", big+big)), "^web: .*limit")
		equal(r, "answers", r.probe(one)+" "+r.probe(two)+" "+r.probe(three), big+" no routes refused")
		r.ack(b, c)
		equal(r, "once there is room", r.probe(three), big+big)
	})
}

func TestListenerWithoutRoomCloses(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.env.MaxHeld = 1000
		r.serve(simple("a", one, say("old")))
		r.nack("^a: .*limit", simple("a", one, say(strings.Repeat("x", 2000))))
		equal(r, "without room", r.probe(one), "closed")
		r.ack(simple("a", one, say("new")))
		equal(r, "afterwards", r.probe(one), "new")
	})
}
