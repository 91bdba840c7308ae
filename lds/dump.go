package lds

import (
	"maps"
	"net"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/internal/net/tlsconf"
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

// ExtensionsDump is [Manager.ListenersDump] for the filters that come by ECDS. It is nil if there are none.
func (m *Manager) ExtensionsDump() (dump *adminv3.EcdsConfigDump) {
	for _, res := range m.extensions.Sorted() {
		wire := res.Wire
		if wire == nil {
			wire, _ = proto.Marshal(&corev3.TypedExtensionConfig{Name: res.Name}) // the name came from a valid message
		}
		entry := &adminv3.EcdsConfigDump_EcdsFilterConfig{
			EcdsFilter: warm.Pack(extensionMessage, wire), VersionInfo: res.Version, LastUpdated: warm.Timestamp(res.Updated),
		}
		entry.ClientStatus, entry.ErrorState = res.ClientStatus()
		if dump == nil {
			dump = new(adminv3.EcdsConfigDump)
		}
		dump.EcdsFilters = append(dump.EcdsFilters, entry)
	}
	return dump
}

// ScopesDump is [Manager.ListenersDump] for the scopes that filters watch. It is nil if there are none.
func (m *Manager) ScopesDump() (dump *adminv3.ScopedRoutesConfigDump) {
	for res, all := range m.scopes.Values() {
		entry := &adminv3.ScopedRoutesConfigDump_DynamicScopedRouteConfigs{Name: res.Name, VersionInfo: res.Version, LastUpdated: warm.Timestamp(res.Updated)}
		entry.ClientStatus, entry.ErrorState = res.ClientStatus()
		for scope := range all.All() {
			entry.ScopedRouteConfigs = append(entry.ScopedRouteConfigs, warm.Pack(scopeMessage, scope.Wire))
		}
		if dump == nil {
			dump = new(adminv3.ScopedRoutesConfigDump)
		}
		dump.DynamicScopedRouteConfigs = append(dump.DynamicScopedRouteConfigs, entry)
	}
	return dump
}

// Credentials describes the TLS sockets of the active listeners, by the listeners' names. It suits any goroutine.
func (m *Manager) Credentials() (all []tlsconf.Description) {
	listeners := m.callable.all()
	for _, name := range slices.Sorted(maps.Keys(listeners)) {
		for _, c := range listeners[name].chains {
			if own, _ := c.tls.Describe(); len(own.Leaves) > 0 { // one that lacks a secret has nothing to show
				all = append(all, own)
			}
		}
	}
	return all
}

// Addrs returns the addresses of an active listener's sockets.
func (m *Manager) Addrs(name string) (addrs []net.Addr) {
	if p := m.set.Get(name); p != nil && p.Active != nil && m.accepting {
		for _, s := range p.Active.Value.sockets {
			addrs = append(addrs, s.Addr())
		}
	}
	return addrs
}
