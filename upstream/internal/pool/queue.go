package pool

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// partition holds the connections and the waiting requests of one key. The pool's lock guards it, and the methods in
// this file are called with that lock held, apart from acquire and release.
type partition struct {
	key      key
	conns    map[*conn]struct{} // established
	ready    []*conn            // those that can take a request, the most recent last; empty if anyone waits
	waiters  list.List          // of *waiter
	dialing  int
	active   int // requests that hold a slot
	capacity int // how many waiters a new connection is expected to serve
}

type waiter struct {
	place   *list.Element // nil once answered
	answer  chan grant
	limited bool // no connection could be started for it
}

// grant is a slot for one request on a connection, or an error.
type grant struct {
	conn  *conn
	fresh bool // the connection was made while the request waited, so it cannot be stale
	err   error
}

var (
	errTooManyPending  = fmt.Errorf("%w: too many pending requests", ErrOverflow)
	errTooManyRequests = fmt.Errorf("%w: too many requests", ErrOverflow)
)

// acquire finds a slot, and waits for one if it must. With a ratio above 1, it also provides for requests to come.
func (p *Pool) acquire(ctx context.Context, k *key, ratio float64) grant {
	if ctx.Err() != nil {
		return grant{err: fmt.Errorf("%w %w", httpio.Cause(ctx), ErrWaiting)}
	}
	// A request that will have to wait counts as pending already, or a flood would pile up at the lock beyond any limit.
	pending := p.free.Load() == 0
	if pending && !p.takePending() {
		return grant{err: errTooManyPending}
	}
	p.mu.Lock()
	g, part, w := p.enqueue(k, pending)
	if pending && w == nil {
		p.cfg.Limits.Pending.Add(-1)
	}
	if ratio > 1 && g.err == nil {
		p.preconnect(k, ratio)
	}
	p.mu.Unlock()
	if w == nil {
		return g
	}
	select {
	case g = <-w.answer:
		return g
	case <-ctx.Done():
	}
	p.mu.Lock()
	connecting := w.place != nil && !w.limited && !part.short()
	if w.place != nil {
		p.answer(part, w, grant{})
		p.cfg.Stats[RqCancelled].Add(1)
		p.prune(part)
	}
	p.mu.Unlock()
	g = <-w.answer
	if g.conn != nil {
		p.release(g.conn, nil)
	}
	if connecting { // only the host kept it waiting
		return grant{err: fmt.Errorf("%w while connecting", httpio.Cause(ctx))}
	}
	return grant{err: fmt.Errorf("%w %w", httpio.Cause(ctx), ErrWaiting)}
}

// takePending needs no lock.
func (p *Pool) takePending() bool {
	taken := Take(&p.cfg.Limits.Pending, p.cfg.Limits.MaxPending.Load())
	if !taken {
		p.cfg.Stats[RqPendingOverflow].Add(1)
	}
	return taken
}

// enqueue returns a grant at once, or else a waiter. That takes over the request's place among the pending, if it has one.
func (p *Pool) enqueue(k *key, pending bool) (grant, *partition, *waiter) {
	if p.closed {
		return grant{err: ErrClosed}, nil, nil
	}
	if p.latest == nil || p.latest.key != *k {
		p.latest = p.parts[*k]
	}
	part := p.latest
	if part != nil && len(part.ready) > 0 {
		return p.assign(part.ready[len(part.ready)-1], false), nil, nil
	}
	if !pending && !p.takePending() {
		return grant{err: errTooManyPending}, nil, nil
	}
	part = p.partition(k)
	p.cfg.Stats[RqPendingTotal].Add(1)
	p.cfg.Stats[RqPendingActive].Add(1)
	w := &waiter{answer: make(chan grant, 1)}
	w.place = part.waiters.PushBack(w)
	w.limited = p.grow(part)
	if w.limited {
		p.cfg.Stats[CxOverflow].Add(1)
	}
	return grant{}, part, w
}

// partition makes the key's if there is none. It stays only if it gets a connection or a waiter before the next prune.
func (p *Pool) partition(k *key) *partition {
	part := p.parts[*k]
	if part == nil {
		part = &partition{key: *k, conns: map[*conn]struct{}{}, capacity: 1}
		if k.protocol != useHTTP1 {
			part.capacity = min(p.cfg.Options.http2.MaxStreams(), p.cfg.Options.maxRequests)
		}
		p.parts[*k] = part
	}
	return part
}

func (p *Pool) answer(part *partition, w *waiter, g grant) {
	part.waiters.Remove(w.place)
	w.place = nil
	p.cfg.Limits.Pending.Add(-1)
	p.cfg.Stats[RqPendingActive].Add(-1)
	w.answer <- g
}

func (p *Pool) failWaiters(part *partition, err error) {
	for part.waiters.Len() > 0 {
		p.answer(part, part.waiters.Front().Value.(*waiter), grant{err: err})
	}
}

// short reports whether there are more waiters than the dials under way are expected to serve.
func (part *partition) short() bool {
	return int64(part.waiters.Len()) > int64(part.dialing)*int64(part.capacity)
}

// grow dials until the waiters are provided for, and reports whether it met a connection limit.
func (p *Pool) grow(part *partition) (limited bool) {
	for part.short() {
		if !p.takeConnection() {
			limited = true
			if len(part.conns)+part.dialing > 0 {
				break
			}
			// With no connection at all the waiters would starve, so the limit gives way.
			p.evictIdle()
			p.cfg.Limits.Connections.Add(1)
			p.cfg.Host.Active.Add(1)
		}
		if !p.startDial(part) {
			p.failWaiters(part, ErrClosed)
			break
		}
	}
	p.prune(part)
	return limited
}

// startDial uses a place that has been taken under the limits. It fails if the group is closed.
func (p *Pool) startDial(part *partition) bool {
	if !p.hold() {
		p.returnConnection()
		return false
	}
	part.dialing++
	go p.connect(p.dialCtx, part)
	return true
}

func (p *Pool) takeConnection() bool {
	if !Take(&p.cfg.Host.Active, p.cfg.Limits.MaxHostConnections.Load()) {
		return false
	}
	if !Take(&p.cfg.Limits.Connections, p.cfg.Limits.MaxConnections.Load()) {
		p.cfg.Host.Active.Add(-1)
		return false
	}
	return true
}

func (p *Pool) returnConnection() {
	p.cfg.Limits.Connections.Add(-1)
	p.cfg.Host.Active.Add(-1)
}

// evictIdle closes one idle connection. Clients choose the keys, and must not be able to pile up connections that way.
func (p *Pool) evictIdle() {
	for _, part := range p.parts {
		if len(part.ready) > 0 && part.ready[0].active == 0 {
			p.retire(part.ready[0])
			return
		}
	}
}

func (p *Pool) prune(part *partition) {
	if len(part.conns)+part.dialing+part.waiters.Len() == 0 && p.parts[part.key] == part {
		delete(p.parts, part.key)
		p.latest = nil
	}
}

// assign gives one of c's slots to a request, unless the cluster has as many under way as it may.
func (p *Pool) assign(c *conn, fresh bool) grant {
	if !Take(&p.cfg.Limits.Requests, p.cfg.Limits.MaxRequests.Load()) {
		p.cfg.Stats[RqActiveOverflow].Add(1)
		return grant{err: errTooManyRequests}
	}
	c.active++
	c.part.active++
	c.served++
	if c.served == p.cfg.Options.maxRequests {
		c.retired = true
		p.cfg.Stats[CxMaxRequests].Add(1)
	}
	c.relist()
	return grant{conn: c, fresh: fresh}
}

// release gives back a slot, with the codec's error if the request has failed.
func (p *Pool) release(c *conn, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cfg.Limits.Requests.Add(-1)
	c.active--
	c.part.active--
	c.refresh()
	switch {
	case err == nil:
	case errors.Is(err, httpio.ErrUnusable):
		c.retired = c.retired || !c.multiplexed // it is about to close
	case errors.Is(err, httpio.ErrNoResponse):
		c.interrupted = true
		p.retireIdleSince(c)
	case errors.Is(err, httpio.ErrUnprocessed) && c.retired:
		p.retireIdleSince(c)
	case errors.Is(err, httpio.ErrReset) && c.retired:
		c.interrupted = true
	}
	p.settle(c)
}

// retireIdleSince gives up the connections that have been idle for as long as one that proved dead, so that a repeat
// does not meet the next of them.
func (p *Pool) retireIdleSince(dead *conn) {
	for _, c := range slices.Clone(dead.part.ready) {
		if c != dead && c.active == 0 && !c.idleSince.After(dead.idleSince) {
			p.retire(c)
		}
	}
}

// settle acts on a change of c's state: it serves waiters, then lets c idle or closes it.
func (p *Pool) settle(c *conn) {
	if c.removed {
		return
	}
	part, fresh := c.part, c.served == 0
	for part.waiters.Len() > 0 && c.available() {
		p.answer(part, part.waiters.Front().Value.(*waiter), p.assign(c, fresh))
	}
	switch {
	case c.active > 0:
	case c.retired || p.draining:
		p.discard(c)
		return
	default:
		c.idleSince = c.began.Add(time.Since(c.began)) // now, without a reading of the wall clock
		if timeout := p.cfg.Options.idleTimeout; timeout > 0 && c.idleTimer == nil {
			c.idleTimer = time.AfterFunc(timeout, c.checkIdle)
		}
	}
	c.relist()
	p.grow(part)
}

func (p *Pool) retire(c *conn) {
	c.retired = true
	p.settle(c)
}

// cut closes c under its requests.
func (p *Pool) cut(c *conn) {
	c.wasCut.Store(true)
	p.discard(c)
}

// discard removes c, and closes it on another goroutine.
func (p *Pool) discard(c *conn) {
	if c.removed {
		return
	}
	p.hold() // never the first: c's socket has one, or its dial
	go func() {
		defer p.unhold()
		_ = c.codec.Close()
	}()
	p.remove(c)
}

// remove takes c out of the pool and the limits.
func (p *Pool) remove(c *conn) {
	if c.removed {
		return
	}
	c.removed = true
	c.relist()
	delete(c.part.conns, c)
	for _, t := range []*time.Timer{c.idleTimer, c.ageTimer} {
		if t != nil {
			t.Stop()
		}
	}
	p.returnConnection()
	p.cfg.Stats[CxActive].Add(-1)
	p.grow(c.part)
}

// bury follows the closing of an established connection.
func (p *Pool) bury(c *conn) {
	busy := c.interrupted || c.active > 0 && (c.cause != nil || c.wasCut.Load())
	p.cfg.Stats.countDestroyed(c.cause != nil && !errors.Is(c.cause, httpio.ErrProtocol), busy)
	if p.cfg.OnClose != nil {
		p.cfg.OnClose(time.Since(c.began))
	}
	p.remove(c)
}
