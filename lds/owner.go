package lds

import (
	"context"
	"log/slog"
)

// owner is the [Manager] of a [FilterContext]. It is an interface because a package that uses a type compiles the methods
// of every generic type that it reaches, and a Manager's would double the build time of each filter.
type owner interface {
	settings() *ManagerOptions
	stoppingContext() context.Context
	failsChecks() bool
	firstFailure(failureKind) bool
	noteFailure(*slog.Logger, Failure)
}

func managerOf(fc *FilterContext) *Manager { return fc.owner.(*Manager) }

func (m *Manager) settings() *ManagerOptions        { return &m.config }
func (m *Manager) stoppingContext() context.Context { return m.stopping.ctx }
func (m *Manager) failsChecks() bool                { return m.unhealthy.Load() }
func (m *Manager) firstFailure(k failureKind) bool  { return m.failures.Is(k) }
