package overload

import (
	"math"
	"slices"
	"strings"
	"time"

	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"
	connectionsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	heapv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/fixed_heap/v3"
	injectedv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/injected_resource/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

const (
	overloadPackage = "envoy.config.overload.v3."
	monitorPackage  = "envoy.extensions.resource_monitors."
)

// Fields judges the overload manager.
var Fields = &config.Fields{Rules: []config.Rule{
	{Message: overloadPackage + "OverloadManager", Works: "refresh_interval", Ignored: "buffer_factory_config", Partly: map[string]string{
		"resource_monitors": "connections, fixed_heap and injected_resource; others only while no working action reads them",
		"actions":           "all but reset_high_memory_stream and those that close idle connections; reduce_timeouts has no effect",
		"loadshed_points":   "tcp_listener_accept and http_connection_manager_decode_headers",
	}},
	{Message: overloadPackage + "ResourceMonitor", Works: "name typed_config"},
	{Message: overloadPackage + "OverloadAction", Works: "name triggers", Ignored: "typed_config"},
	{Message: overloadPackage + "LoadShedPoint", Works: "name triggers"},
	{Message: overloadPackage + "Trigger", Works: "name threshold scaled"},
	{Message: overloadPackage + "ThresholdTrigger", Works: "value"},
	{Message: overloadPackage + "ScaledTrigger", Works: "scaling_threshold saturation_threshold"},
	{Message: monitorPackage + "downstream_connections.v3.DownstreamConnectionsConfig", Works: "max_active_downstream_connections"},
	{Message: monitorPackage + "fixed_heap.v3.FixedHeapConfig", Works: "max_heap_size_bytes"},
	{Message: monitorPackage + "injected_resource.v3.InjectedResourceConfig", Works: "filename"},
}}

const reduceTimeouts = "envoy.overload_actions.reduce_timeouts"

var effectsByName = map[string]Effect{
	"envoy.overload_actions.stop_accepting_requests":                RefuseRequests,
	"envoy.overload_actions.reject_incoming_connections":            RejectConnections,
	"envoy.overload_actions.stop_accepting_connections":             StopAccepting,
	"envoy.overload_actions.disable_http_keepalive":                 DisableKeepAlive,
	"envoy.overload_actions.shrink_heap":                            shrinkHeap, // the heap monitor does that at any trigger
	"envoy.load_shed_points.tcp_listener_accept":                    RejectConnections,
	"envoy.load_shed_points.http_connection_manager_decode_headers": RefuseRequests,
}

// New reads the section at which r stands, which may be nil, and whose fields have been judged.
func New(cfg *overloadv3.OverloadManager, r config.Report) *Manager {
	m := &Manager{interval: r.Duration("refresh_interval", cfg.GetRefreshInterval(), time.Second)}
	m.interval = max(m.interval, time.Millisecond)
	monitors := map[string]*monitor{}
	for i, c := range cfg.GetResourceMonitors() {
		at := r.Index("resource_monitors", i)
		if monitors[c.GetName()] != nil {
			at.Invalid("name", "there is another monitor named %q", c.GetName())
		}
		monitors[c.GetName()] = m.newMonitor(c, at)
	}
	for i, a := range cfg.GetActions() {
		m.addAction(a.GetName(), a.GetTriggers(), monitors, r.Index("actions", i))
	}
	for i, p := range cfg.GetLoadshedPoints() {
		m.addAction(p.GetName(), p.GetTriggers(), monitors, r.Index("loadshed_points", i))
	}
	return m
}

func (m *Manager) newMonitor(cfg *overloadv3.ResourceMonitor, r config.Report) *monitor {
	mon := &monitor{name: cfg.GetName(), lowest: math.Inf(1)}
	is := func(settings proto.Message) bool {
		return config.TypeName(cfg.GetTypedConfig()) == proto.MessageName(settings) && r.At("typed_config").Unpack(cfg.GetTypedConfig(), settings)
	}
	connections, heap, injected := new(connectionsv3.DownstreamConnectionsConfig), new(heapv3.FixedHeapConfig), new(injectedv3.InjectedResourceConfig)
	switch {
	case is(connections):
		limit := connections.GetMaxActiveDownstreamConnections()
		m.MaxConnections = uint64(limit)
		mon.measure = func(h Hooks) (float64, error) { return float64(h.Connections()) / float64(limit), nil }
	case is(heap):
		if heap.GetMaxHeapSizeBytes() == 0 {
			r.Invalid("typed_config.max_heap_size_bytes", "a size is required")
		}
		mon.measure = mon.measureHeap(heap.GetMaxHeapSizeBytes())
	case is(injected):
		mon.measure = func(Hooks) (float64, error) { return readPressure(injected.GetFilename()) }
	default:
		r.Ignore("", "the monitor "+cfg.GetName())
	}
	return mon
}

func (m *Manager) addAction(name string, triggers []*overloadv3.Trigger, monitors map[string]*monitor, r config.Report) {
	effect, known := effectsByName[name]
	switch {
	case name == reduceTimeouts:
		r.Ignore("", "the action "+name)
		return
	case !known && strings.HasPrefix(name, "envoy."):
		r.Unsupported("name", name)
		return
	case !known:
		r.Ignore("", "the action "+name+", which is for an extension")
		return
	case slices.ContainsFunc(m.actions, func(a *action) bool { return a.name == name }):
		r.Invalid("name", "%s is listed twice", name)
	}
	a := &action{name: name, effect: effect}
	for i, cfg := range triggers {
		at, t := r.Index("triggers", i), newTrigger(cfg, monitors[cfg.GetName()])
		switch {
		case t.monitor == nil:
			at.Invalid("name", "there is no monitor named %q", cfg.GetName())
		case cfg.GetScaled() != nil && t.from >= t.to:
			at.Invalid("scaled.scaling_threshold", "it must be less than saturation_threshold")
		case t.monitor.measure == nil && effect == shrinkHeap:
			at.Ignore("", "a trigger on the monitor "+cfg.GetName())
		case t.monitor.measure == nil:
			at.Unsupported("name", "a trigger on the monitor "+cfg.GetName())
		default:
			a.triggers = append(a.triggers, t)
			t.monitor.lowest = min(t.monitor.lowest, t.from)
			if !slices.Contains(m.monitors, t.monitor) {
				m.monitors = append(m.monitors, t.monitor)
			}
		}
	}
	m.actions = append(m.actions, a)
}

func newTrigger(cfg *overloadv3.Trigger, m *monitor) trigger {
	if scaled := cfg.GetScaled(); scaled != nil {
		return trigger{m, scaled.GetScalingThreshold(), scaled.GetSaturationThreshold()}
	}
	return trigger{m, cfg.GetThreshold().GetValue(), cfg.GetThreshold().GetValue()}
}
