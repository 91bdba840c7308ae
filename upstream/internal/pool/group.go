package pool

import (
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/base/order"
)

// OutOfDescriptors reports whether a call failed because the process or the system can open no more files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Group knows the pools that have connections, so that their owner may forget one that drains, and so that idle
// connections give way when descriptors run short. The zero value is ready, and nil is no group.
type Group struct {
	mu     sync.Mutex
	pools  map[*Pool]struct{}
	closed bool

	sockets atomic.Int64
	dials   atomic.Int64 // made beyond the budget since idle connections were last sought
	budget  int64        // for sockets; 0 stands for half of the process's descriptors
	closing sync.Mutex   // held while idle connections are being closed
}

// Close closes every pool of the group, also those that would connect later, and waits for their connections.
func (g *Group) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	pools := g.members()
	for _, p := range pools {
		p.shut()
	}
	for _, p := range pools {
		p.held.Wait()
	}
}

func (g *Group) members() []*Pool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.pools))
}

func (g *Group) join(p *Pool) bool {
	if g == nil {
		return true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pools == nil {
		g.pools = map[*Pool]struct{}{}
	}
	if !g.closed {
		g.pools[p] = struct{}{}
	}
	return !g.closed
}

func (g *Group) leave(p *Pool) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.pools, p)
	}
}

func (g *Group) countSockets(n int64) {
	if g != nil {
		g.sockets.Add(n)
	}
}

// CloseIdle closes the connections that carry no request, and returns when their descriptors are free.
func (g *Group) CloseIdle() {
	if g != nil {
		g.closeIdle(math.MaxInt64)
	}
}

// makeRoom precedes a dial. While the pools hold more than their budget, new connections displace the longest idle, so
// that those leave descriptors for clients. Seeking them takes a pass over all, and is done once for many dials.
func (g *Group) makeRoom() {
	if g == nil {
		return
	}
	budget := g.budget
	if budget == 0 {
		budget = descriptorLimit() / 2
	}
	if over, batch := g.sockets.Load()-budget, budget/8+1; over >= 0 && (g.dials.Add(1)-1)%batch == 0 {
		g.closeIdle(over + batch)
	}
}

func descriptorLimit() int64 {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it cannot fail with these arguments
	return int64(min(limit.Cur, math.MaxInt32))
}

// closeIdle closes at most n connections, those first that have been idle longest.
func (g *Group) closeIdle(n int64) {
	type idler struct {
		*conn
		since time.Time
	}
	g.closing.Lock()
	defer g.closing.Unlock()
	var idle []idler
	for _, p := range g.members() {
		p.mu.Lock()
		p.eachConn(func(c *conn) {
			if c.active == 0 {
				idle = append(idle, idler{c, c.idleSince})
			}
		})
		p.mu.Unlock()
	}
	order.Sort(idle, func(a, b idler) int { return a.since.Compare(b.since) })
	var closing sync.WaitGroup
	for _, c := range idle[:min(n, int64(len(idle)))] {
		if c.pool.removeIfIdle(c.conn) {
			closing.Go(func() { _ = c.codec.Close() })
		}
	}
	closing.Wait()
}

func (p *Pool) removeIfIdle(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := c.active == 0 && !c.removed
	if idle {
		p.remove(c)
	}
	return idle
}
