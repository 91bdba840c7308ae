package lds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
)

const monitors = "type.googleapis.com/envoy.extensions.resource_monitors."

func (r *rig) overloadManager(format string, args ...any) error {
	cfg, report := parse(new(overloadv3.OverloadManager), "{"+format+"}", args...), r.env.Rules.Fork()
	report.Check(cfg)
	r.SetOverload(cfg, report)
	return report.Err()
}

func action(name, trigger string) string {
	return fmt.Sprintf("{name: envoy.overload_actions.%s, triggers: [{name: m, %s}]}", name, trigger)
}

// pressure configures one action on a monitor that the returned function sets.
func (r *rig) pressure(action string) (set func(string)) {
	path := filepath.Join(r.TempDir(), "pressure")
	r.must(r.overloadManager(`actions: [%s], resource_monitors: [{name: m, typed_config: {
		"@type": %sinjected_resource.v3.InjectedResourceConfig, filename: %q}}]`, action, monitors, path))
	return func(value string) {
		r.must(os.WriteFile(path, []byte(value), 0o600))
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

func refusing() lds.ManagerOptions {
	return withCustom(func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		return answering(fc, func() string { return fmt.Sprint(fc.Overloaded(), "/", fc.Draining().Err() != nil) }), nil
	})
}

func TestOverloadActions(t *testing.T) {
	for name, want := range map[string]string{
		"stop_accepting_requests": "true/false", "disable_http_keepalive": "false/true", "reject_incoming_connections": "closed",
	} {
		inMemory(t, refusing(), func(r *rig) {
			set := r.pressure(action(name, "threshold: {value: 0.9}"))
			r.serve(simple("front", one, "filters: ["+custom+"]"), listener("probes", two, "bypass_overload_manager: true, filter_chains: [{filters: [%s]}]", custom))
			set("0.9\n")
			equal(r, name, r.probe(one)+" "+r.probe(two), want+" false/false")
			r.stat("overload.envoy.overload_actions."+name+".active", 1)
			set("nonsense")
			equal(r, name+" without a measurement", r.probe(one), want)
			set("0.89")
			equal(r, "after "+name, r.probe(one), "false/false")
		})
	}
}

func TestOverloadLetsConnectionsWait(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		set := r.pressure(action("stop_accepting_connections", "scaled: {scaling_threshold: 0.5, saturation_threshold: 1}"))
		r.serve(simple("front", one, say("a")))
		set("0.75")
		r.stat("overload.envoy.overload_actions.stop_accepting_connections.scale_percent", 50)
		equal(r, "before saturation", r.probe(one), "a")
		set("1")
		c := r.open(one)
		equal(r, "at saturation", c.ask(""), "hung")
		set("0")
		equal(r, "afterwards", c.ask(""), "a")
	})
}

func TestOverloadByHeap(t *testing.T) {
	for limit, want := range map[int]string{1 << 10: "true/false", 1 << 40: "false/false"} {
		inMemory(t, refusing(), func(r *rig) {
			r.must(r.overloadManager(`refresh_interval: 3600s, actions: [%s], resource_monitors: [{name: m, typed_config: {
				"@type": %sfixed_heap.v3.FixedHeapConfig, max_heap_size_bytes: %d}}]`, action("stop_accepting_requests", "threshold: {value: 0.9}"), monitors, limit))
			r.serve(simple("front", one, "filters: ["+custom+"]"))
			synctest.Wait()
			equal(r, "answer", r.probe(one), want)
		})
	}
}

func TestOverloadIsJudgedMonitorByMonitor(t *testing.T) {
	const half = "threshold: {value: 0.5}"
	for actions, want := range map[string]string{
		"":                                       "<nil>",
		action("shrink_heap", half):              "<nil>",
		action("reduce_timeouts", half):          "<nil>",
		action("stop_accepting_requests", half):  `actions\[0\].triggers\[0\].name: unsupported`,
		action("reset_high_memory_stream", half): `actions\[0\].name: unsupported`,
		"{name: envoy.overload_actions.shrink_heap, triggers: [{name: x, " + half + "}]}": `no monitor named "x"`,
	} {
		inMemory(t, defaults, func(r *rig) {
			r.matches(fmt.Sprint(r.overloadManager(`actions: [%s], resource_monitors: [{name: m, typed_config: {"@type": %s, value: cpu}}]`, actions, sayType)), want)
		})
	}
}
