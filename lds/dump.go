package lds

import (
	"maps"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/listen"
)

// states returns the versions to show as active and as warming. None is active until the ports accept.
func (m *Manager) states(p *warm.Pair[*listener]) (active, warming *warm.Version[*listener]) {
	switch {
	case m.accepting:
		return p.Active, p.Warming
	case p.Warming != nil:
		return nil, p.Warming
	}
	return nil, p.Active
}

// Listeners returns the active listeners, sorted by name, with the ports that they really have.
func (m *Manager) Listeners() *adminv3.Listeners {
	list := new(adminv3.Listeners)
	for _, p := range m.set.Sorted() {
		active, _ := m.states(p)
		if active == nil || len(active.Value.front.addresses) == 0 {
			continue
		}
		var all []*corev3.Address
		for i, a := range active.Value.front.addresses {
			if a.Ephemeral() && i < len(active.Value.sockets) {
				a.IP = listen.IPOf(active.Value.sockets[i].Addr())
			}
			all = append(all, a.Proto())
		}
		list.ListenerStatuses = append(list.ListenerStatuses, &adminv3.ListenerStatus{Name: p.Name, LocalAddress: all[0], AdditionalLocalAddresses: all[1:]})
	}
	return list
}

// ListenersDump returns every listener, sorted by name. It is not redacted, and the bytes in its Anys must not be changed.
func (m *Manager) ListenersDump() *adminv3.ListenersConfigDump {
	counters, _ := m.set.Counters()
	dump := &adminv3.ListenersConfigDump{VersionInfo: counters.Version}
	dynamic := map[string]*adminv3.ListenersConfigDump_DynamicListener{}
	for _, p := range m.set.Sorted() {
		active, warming := m.states(p)
		if p.Static {
			for _, v := range []*warm.Version[*listener]{active, warming} {
				if v != nil {
					dump.StaticListeners = append(dump.StaticListeners,
						&adminv3.ListenersConfigDump_StaticListener{Listener: warm.Pack(message, v.Wire.Bytes()), LastUpdated: warm.Timestamp(v.Updated)})
				}
			}
			continue
		}
		dynamic[p.Name] = &adminv3.ListenersConfigDump_DynamicListener{
			Name: p.Name, ActiveState: dumpState(active), WarmingState: dumpState(warming), ErrorState: p.Rejected.Dump(),
		}
	}
	for r := range m.draining {
		if r.inPlace {
			continue
		}
		if dynamic[r.name] == nil {
			dynamic[r.name] = &adminv3.ListenersConfigDump_DynamicListener{Name: r.name}
		}
		if entry := dynamic[r.name]; entry.DrainingState == nil || r.version.Updated.After(entry.DrainingState.LastUpdated.AsTime()) {
			entry.DrainingState = dumpState(r.version) // there is room only for the latest
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dynamic)) {
		dump.DynamicListeners = append(dump.DynamicListeners, dynamic[name])
	}
	return dump
}

func dumpState(v *warm.Version[*listener]) *adminv3.ListenersConfigDump_DynamicListenerState {
	if v == nil {
		return nil
	}
	return &adminv3.ListenersConfigDump_DynamicListenerState{VersionInfo: v.Version, Listener: warm.Pack(message, v.Wire.Bytes()), LastUpdated: warm.Timestamp(v.Updated)}
}

// RoutesDump is [Manager.ListenersDump] for the route tables that filters watch.
func (m *Manager) RoutesDump() *adminv3.RoutesConfigDump { return m.routes.Dump() }
