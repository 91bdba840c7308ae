package lds

import (
	"context"

	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds/internal/overload"
)

// SetOverload reads the bootstrap's overload_manager, at which r stands. Call it off the control goroutine, before AddStatic.
func (m *Manager) SetOverload(cfg *overloadv3.OverloadManager, r config.Report) {
	m.overload = overload.New(cfg, r)
	m.limits.max = m.overload.MaxConnections
}

func (m *Manager) watchOverload() {
	m.env.Loop.Go(func(context.Context) {
		scope := m.env.Rules.Stats().NewScope()
		defer scope.Close()
		m.overload.Run(m.ctx, overload.Hooks{
			Log: m.env.Log, Stats: scope, Connections: m.limits.open.Load,
			Changed: func() { m.env.Loop.Post(m.signalAll) },
		})
	})
}

// overloadFor returns the manager that a listener obeys.
func (m *Manager) overloadFor(bypasses bool) *overload.Manager {
	if bypasses {
		return new(overload.Manager)
	}
	return m.overload
}

// Overloaded draws whether the overload manager refuses a new request. Call it once for each, at any time.
func (fc *FilterContext) Overloaded() bool { return fc.front.overload.Applies(overload.RefuseRequests) }
