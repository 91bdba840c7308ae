package local

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/router"
)

// slot is what one request after another uses, as those of an HTTP/1 connection do. To make and watch a context for each would
// be a tenth of its cost. A slot whose context has ended is not used again.
type slot struct {
	timer    router.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
	unwatch  func() bool
	returned atomic.Pointer[call] // whose response the program has, and may never close

	lifetime context.Context // of the latest request; may be nil
	unbind   func() bool     // nil if that is
}

// bind has the slot end with a lifetime, which may be nil, and no longer with the one before. It reports false if that is too late.
func (s *slot) bind(lifetime context.Context) bool {
	if lifetime == s.lifetime {
		return true
	}
	if s.unbind != nil && !s.unbind() {
		return false
	}
	s.lifetime, s.unbind = lifetime, nil
	if lifetime != nil {
		s.unbind = context.AfterFunc(lifetime, func() { s.cancel(context.Cause(lifetime)) })
	}
	return true
}

func newSlot(parent context.Context) *slot {
	ctx, cancel := context.WithCancelCause(parent)
	s := &slot{ctx: httpio.Share(ctx), cancel: cancel}
	s.unwatch = context.AfterFunc(ctx, s.abandon)
	return s
}

// abandon follows the end of the context.
func (s *slot) abandon() {
	if c := s.returned.Load(); c != nil {
		c.abandon(context.Cause(s.ctx))
	}
}

func (s *slot) close() {
	s.timer.Stop()
	s.unwatch()
	if s.unbind != nil {
		s.unbind()
	}
	s.cancel(nil)
}

// callContext ends with a slot's context, and has the values and the deadline of the program's.
type callContext struct {
	context.Context
	program context.Context
}

func (c *callContext) Deadline() (time.Time, bool) { return c.program.Deadline() }

// Value asks the slot's first, which has only what [context.Cause] and [httpio.Watch] look for.
func (c *callContext) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.program.Value(key)
}
