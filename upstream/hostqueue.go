package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// hostsFullError is the failure of a pick for which every host has its max_requests. The version is the one that has those
// hosts, also in an aggregate.
type hostsFullError struct{ version *Version }

func (hostsFullError) Error() string {
	return ErrOverflow.Error() + ": every host has its max_requests"
}
func (hostsFullError) Unwrap() error { return ErrOverflow }

// claim takes one of a host's places under max_requests. The pick's end gives it back with vacate.
func (v *Version) claim(h *Host) bool {
	return !v.connector.capsRequests() || pool.Take(&h.usage().claimed, v.connector.rare.hosts.maxRequests)
}

func (v *Version) vacate(h *Host) {
	h.usage().claimed.Add(-1)
	v.counters().queue.wake()
}

// pickSpare follows a pick that met a full host. The balancer picks again until it meets one with room, so priorities,
// subsets and health decide as ever.
func (b *balanced) pickSpare(request lb.Request[*Host], req *http.Request) (*Host, error) {
	var spare *Host
	request.Retries = 64 + 8*b.listing().size() // picks at random then miss a host once in 3,000 times
	request.Avoid = func(h *Host) bool {
		if spare == nil && b.claim(h) {
			spare = h
		}
		return spare == nil
	}
	_, err := b.balance(&request, req)
	switch {
	case spare != nil:
		return spare, nil
	case err != nil:
		return nil, balancerError(err)
	}
	return nil, hostsFullError{b.Version}
}

// hostQueue holds a cluster's requests that wait for a host with room. Each subset has a line of its own, so that a full
// one holds up no other. The zero value is ready.
type hostQueue struct {
	mu    sync.Mutex
	lines map[*Subset]*line
}

// line is requests in the order of their coming. Only the first one picks.
type line struct {
	turn   chan struct{} // full while somebody is first; a channel serves its senders in order
	room   chan struct{} // tells the first one to pick again
	length int           // guarded by the queue's lock
}

func (q *hostQueue) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lines {
		select {
		case l.room <- struct{}{}:
		default:
		}
	}
}

func (q *hostQueue) has(s *Subset) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lines[s] != nil
}

func (q *hostQueue) join(s *Subset) *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lines == nil {
		q.lines = map[*Subset]*line{}
	}
	if q.lines[s] == nil {
		q.lines[s] = &line{turn: make(chan struct{}, 1), room: make(chan struct{}, 1)}
	}
	q.lines[s].length++
	return q.lines[s]
}

func (q *hostQueue) leave(s *Subset) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lines[s].length--
	if q.lines[s].length == 0 {
		delete(q.lines, s)
	}
}

// pickInLine is pickWhenWarm that also waits for a cluster that is fetched, and while every host is full.
func (c *Cluster) pickInLine(ctx context.Context, h *Hint, req *http.Request) (Pick, error) {
	unfetched := c.fetch(ctx)
	v := c.serving.Load()
	if v != nil && v.connector.capsRequests() && v.counters().queue.has(h.Subset) {
		return c.awaitRoom(ctx, v, h, req)
	}
	p, err := c.pickWhenWarm(ctx, h, req)
	if err == nil {
		return p, nil
	}
	if full, ok := errors.AsType[hostsFullError](err); ok {
		return c.awaitRoom(ctx, full.version, h, req)
	}
	if unfetched != nil {
		return p, fmt.Errorf("%w: %w", err, unfetched)
	}
	return p, err
}

// awaitRoom waits in the queue of the cluster that has the hosts, as one of its pending requests.
func (c *Cluster) awaitRoom(ctx context.Context, owner *Version, h *Hint, req *http.Request) (Pick, error) {
	counted := owner.counters()
	limits, stats := &counted.breakers[h.routingPriority()].Limits, &counted.pool
	if !pool.Take(&limits.Pending, limits.MaxPending.Load()) {
		stats[pool.RqPendingOverflow].Add(1)
		counted.overflowed.Add(1)
		return Pick{}, c.refuse(fmt.Errorf("%w, and too many requests are pending", hostsFullError{owner}))
	}
	defer limits.Pending.Add(-1)
	stats[pool.RqPendingTotal].Add(1)
	stats[pool.RqPendingActive].Add(1)
	defer stats[pool.RqPendingActive].Add(-1)
	l := counted.queue.join(h.Subset)
	defer counted.queue.leave(h.Subset)

	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
	}
	changed := make(chan struct{}, 1)
	defer c.subscribe(changed)()
	defer owner.cluster.subscribe(changed)()
	for ctx.Err() == nil {
		p, err := c.pick(h, req)
		if _, full := errors.AsType[hostsFullError](err); !full {
			return p, err
		}
		select {
		case <-l.room:
		case <-changed:
		case <-ctx.Done():
		}
	}
	stats[pool.RqCancelled].Add(1)
	return Pick{}, c.refuse(fmt.Errorf("%w while every host had its max_requests", context.Cause(ctx)))
}
