package lds

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// scope is the life of something that connections use and that listener versions may share: a filter chain, or a
// listener's front. It serves while a version owns it. Then it drains: its connections are asked to leave, and are
// closed after the drain time. It ends when the last one has gone.
type scope struct {
	ctx       context.Context // ends when connections must close
	kill      context.CancelFunc
	drainTime time.Duration
	signal    atomic.Pointer[signal]

	mu     sync.Mutex
	owners int
	users  int // the owners, and the connections
	timer  *time.Timer
	asked  time.Time // when the drain signal was sent to a scope that serves; zero while it is not
	atEnd  []func()  // they must not block
}

// signal asks connections to leave. It cannot be taken back, only replaced for later connections.
type signal struct {
	ctx  context.Context
	send context.CancelFunc
}

func newSignal() *signal {
	ctx, send := context.WithCancel(context.Background())
	return &signal{ctx, send}
}

// newScope returns a scope with one owner.
func newScope(parent context.Context, drainTime time.Duration) *scope {
	s := &scope{drainTime: drainTime, owners: 1, users: 1}
	s.ctx, s.kill = context.WithCancel(parent)
	s.signal.Store(newSignal())
	return s
}

// own adds an owner, unless the scope has begun to drain.
func (s *scope) own() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owners == 0 {
		return false
	}
	s.owners++
	s.users++
	return true
}

func (s *scope) owned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owners > 0
}

// disown removes an owner. If that was the last, the scope drains, and disown calls began, if not nil, before it can end.
func (s *scope) disown(began func(*scope)) {
	s.mu.Lock()
	s.owners--
	last := s.owners == 0
	if last {
		s.signal.Load().send()
		if s.users > 1 && s.timer == nil {
			s.timer = time.AfterFunc(s.drainTime, s.kill)
		}
	}
	s.mu.Unlock()
	if last && began != nil {
		began(s)
	}
	s.leave()
}

// enter adds a user, unless the scope has ended.
func (s *scope) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return false
	}
	s.users++
	return true
}

func (s *scope) leave() {
	s.mu.Lock()
	s.users--
	ended := s.users == 0
	s.mu.Unlock()
	if !ended {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.kill()
	for _, f := range s.atEnd {
		f()
	}
	s.atEnd = nil
}

// onEnd has f called when the scope ends. The caller must be a user.
func (s *scope) onEnd(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.atEnd = append(s.atEnd, f)
}

// askToLeave sends or withdraws the drain signal of a scope that still serves. The caller must be an owner.
func (s *scope) askToLeave(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch was := !s.asked.IsZero(); {
	case on && !was:
		s.asked = time.Now()
		s.signal.Load().send()
	case was && !on:
		s.asked = time.Time{}
		s.signal.Store(newSignal())
	}
}

// limitDrain cuts the connections when the drain time has passed since askToLeave, but gives them at least some time from
// now. The caller must be an owner.
func (s *scope) limitDrain(least time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		s.timer = time.AfterFunc(max(s.drainTime-time.Since(s.asked), least), s.kill)
	}
}
