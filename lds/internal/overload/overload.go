// Package overload is Envoy's overload manager. Monitors measure the pressure on a resource, as a share of its limit, and
// triggers turn that into the state of an action: 0 for off, 1 for on, and in between for that share of the traffic.
package overload

import (
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/stats"
)

// Effect is what an action or a load shed point does.
type Effect uint8

// The effects.
const (
	RefuseRequests Effect = iota
	RejectConnections
	StopAccepting
	DisableKeepAlive
	shrinkHeap
	effects
)

// Manager holds the state of each effect. Its methods suit any goroutine, and the zero value is never overloaded.
type Manager struct {
	// MaxConnections is the limit for all listeners together, or 0.
	MaxConnections uint64

	interval time.Duration
	monitors []*monitor // those that a trigger reads
	actions  []*action
	states   [effects]atomic.Uint64        // the bits of a float64
	paused   atomic.Pointer[chan struct{}] // set while StopAccepting is on, and closed then
}

type action struct {
	name     string
	effect   Effect
	triggers []trigger
	state    float64 // it belongs to Run
}

// trigger is off below from and on at to. With a plain threshold the two are equal.
type trigger struct {
	monitor  *monitor
	from, to float64
}

func (t trigger) state() float64 {
	switch pressure := t.monitor.pressure; {
	case pressure >= t.to:
		return 1
	case pressure <= t.from:
		return 0
	default:
		return (pressure - t.from) / (t.to - t.from)
	}
}

// State returns the share of the traffic to which an effect applies.
func (m *Manager) State(e Effect) float64 { return math.Float64frombits(m.states[e].Load()) }

// Applies draws whether an effect applies to one connection or request.
func (m *Manager) Applies(e Effect) bool {
	state := m.State(e)
	return state > 0 && rand.Float64() < state
}

// AwaitRelief waits while StopAccepting is on. It reports false if closed comes first.
func (m *Manager) AwaitRelief(closed <-chan struct{}) bool {
	paused := m.paused.Load()
	if paused == nil {
		return true
	}
	select {
	case <-*paused:
		return true
	case <-closed:
		return false
	}
}

// Hooks are what [Manager.Run] needs of the server.
type Hooks struct {
	Log         *slog.Logger
	Stats       *stats.Scope
	Connections func() int64 // how many are open
	Changed     func()       // some action has gone on or off
}

// Run measures until ctx ends. It returns at once if there is no action.
func (m *Manager) Run(ctx context.Context, h Hooks) {
	if len(m.actions) == 0 {
		return
	}
	ticker := time.NewTicker(m.interval)
	defer ticker.Stop()
	for {
		m.refresh(h)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) refresh(h Hooks) {
	for _, mon := range m.monitors {
		mon.refresh(h)
	}
	var states [effects]float64
	changed := false
	for _, a := range m.actions {
		state := 0.0
		for _, t := range a.triggers {
			state = max(state, t.state())
		}
		states[a.effect] = max(states[a.effect], state)
		if (a.state > 0) != (state > 0) {
			changed = true
			h.Log.Warn("an overload action has changed", "action", a.name, "on", state > 0)
		}
		a.state = state
	}
	for e, state := range states {
		m.states[e].Store(math.Float64bits(state))
	}
	switch paused := m.paused.Load(); {
	case paused == nil && states[StopAccepting] == 1:
		m.paused.Store(new(make(chan struct{})))
	case paused != nil && states[StopAccepting] < 1:
		m.paused.Store(nil)
		close(*paused)
	}
	if changed {
		h.Changed()
	}
	for _, a := range m.actions { // last, so that they show nothing that is not in force
		h.Stats.Gauge("overload.{envoy_overload_action}.active", a.name).Store(int64(a.state))
		h.Stats.Gauge("overload.{envoy_overload_action}.scale_percent", a.name).Store(int64(100 * a.state))
	}
}
