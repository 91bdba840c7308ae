package lds

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
)

// extensionBar is to the versions of an [Extension] what a [bar] is to those of a listener.
type extensionBar[T any] struct {
	// standIn is a closed version. It is set while a version that adds a guard has missed its deadline.
	standIn atomic.Pointer[ExtensionVersion[T]]

	// These belong to the loop.
	newest  *ExtensionVersion[T] // the last that the control plane sent, in force or not; nil after a removal
	overdue bool                 // it, or one that it replaced while waiting, has given up a wait

	mu      sync.Mutex
	holders map[*holder[T]]struct{}
}

// holder is a connection that keeps a version of a network or listener filter.
type holder[T any] struct {
	version *ExtensionVersion[T]
	cut     context.CancelFunc
}

// hold is Acquire for a connection, which is cut when a later version closes what this one serves.
func (e *Extension[T]) hold(cut context.CancelFunc) (_ *ExtensionVersion[T], release func()) {
	b := &e.bar
	b.mu.Lock()
	defer b.mu.Unlock()
	h := &holder[T]{e.Acquire(), cut}
	if h.version == nil || h.version.Closed {
		return h.version, h.version.Release
	}
	if b.holders == nil {
		b.holders = map[*holder[T]]struct{}{}
	}
	b.holders[h] = struct{}{}
	return h.version, func() {
		b.mu.Lock()
		delete(b.holders, h)
		b.mu.Unlock()
		h.version.Release()
	}
}

// review closes or reopens the filter after a change of its versions, and tells the operator through s.
func (e *Extension[T]) review(s *warm.Sequel) {
	b, serving := &e.bar, cmp.Or(e.serving.Load(), e.fallback)
	if b.newest == nil || b.newest == serving {
		b.overdue = false
	}
	var closed []config.Closed
	var standIn *ExtensionVersion[T]
	if b.overdue && serving != nil && !serving.Closed {
		if change, ok := newGuard(b.newest.fc.guards, serving.fc.guards, "filter "); ok {
			cause := fmt.Errorf("its update %s, and %w", change, warm.ErrOverdue)
			closed = []config.Closed{{Part: "the whole filter", Cause: config.Finding{Err: cause}}}
			standIn = &ExtensionVersion[T]{Closed: true}
			standIn.refs.Store(1) // never released, since it holds nothing
		}
	}
	if standIn == nil && serving != nil && serving != b.newest && serving.verdict != nil { // the feed tells only of the newest
		closed = serving.verdict.Closed
	}
	b.standIn.Store(standIn)
	s.SetClosed(closed)

	if now := cmp.Or(standIn, serving); now != nil && (now.Closed || now.lacks != nil) {
		b.mu.Lock()
		defer b.mu.Unlock()
		for h := range b.holders {
			if now.Closed || exceeds(now.lacks, h.version.lacks) {
				e.context.front.stats.closed.Add(1)
				h.cut()
				delete(b.holders, h)
			}
		}
	}
}
