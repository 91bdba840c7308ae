package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hearth/hearth/upstream/internal/pool"
)

// Err says why the name has no warm cluster, or returns nil if it has one. The error matches [ErrUnknownCluster], and also
// [ErrWarming] or [ErrRejected] unless nothing of that name has been sent. A rejection wraps its cause.
func (c *Cluster) Err() error {
	warming := c.warming.Load() // first, because a version serves before it ceases to warm
	if c.Exists() {
		return nil
	}
	return &clusterError{c.name, nil, c.whyAbsent(warming)}
}

// absence is the error of a pick from a name that was seen not to serve. The warming version may be nil.
func (c *Cluster) absence(warming *Version) error { return c.refuse(c.whyAbsent(warming)) }

func (c *Cluster) whyAbsent(warming *Version) error {
	if warming != nil {
		return ErrWarming
	}
	if cause := c.rejection(); cause != nil {
		return fmt.Errorf("%w: %w", ErrRejected, cause)
	}
	return ErrUnknownCluster
}

// rejection returns why the name's latest version was rejected, or nil.
func (c *Cluster) rejection() error {
	noted, _ := c.manager.rejections.Load(c.name)
	cause, _ := noted.(error)
	return cause
}

// Wait returns nil once a warm cluster has the name. It outlasts absence and rejection, since the next update may mend
// either. If ctx ends or the server closes first, the error wraps both that cause and [Cluster.Err].
func (c *Cluster) Wait(ctx context.Context) error {
	_ = c.fetch(ctx) // it may still come
	return c.waitWhile(ctx, ErrUnknownCluster)
}

// AwaitWarm holds a request back while the name's first version warms, so that a route that comes just before its cluster
// loses nothing. It returns nil if the cluster is then warm, and at once unless it is warming. Its errors are those of
// [Cluster.Wait], and [ErrOverflow] at max_pending_requests. Of the hint, HighPriority counts.
//
// [Cluster.Dial] and [Cluster.RoundTrip] call it themselves. Call it when Pick or PickFor fails with [ErrWarming].
func (c *Cluster) AwaitWarm(ctx context.Context, h Hint) error {
	v := c.warming.Load()
	if v == nil || c.Exists() {
		return c.Err()
	}
	counted, priority := v.counters(), h.routingPriority()
	pending := &counted.breakers[priority].Pending
	if !pool.Take(pending, v.limits[priority].pending) {
		counted.pool[pool.RqPendingOverflow].Add(1)
		counted.overflowed.Add(1)
		return c.refuse(fmt.Errorf("%w: too many requests wait for it to be warm", ErrOverflow))
	}
	defer pending.Add(-1)
	counted.pool[pool.RqPendingTotal].Add(1)
	counted.pool[pool.RqPendingActive].Add(1)
	defer counted.pool[pool.RqPendingActive].Add(-1)
	return c.waitWhile(ctx, ErrWarming)
}

// waitWhile returns [Cluster.Err] once that does not match the state.
func (c *Cluster) waitWhile(ctx context.Context, state error) error {
	changed := make(chan struct{}, 1)
	defer c.subscribe(changed)()
	for {
		err := c.Err()
		if !errors.Is(err, state) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		case <-c.manager.ctx.Done():
			return fmt.Errorf("%w: the server is closed", err)
		}
	}
}

// pickWhenWarm is [Cluster.pick] for a caller that can wait.
func (c *Cluster) pickWhenWarm(ctx context.Context, h *Hint, req *http.Request) (Pick, error) {
	p, err := c.pick(h, req)
	if err == nil || !errors.Is(err, ErrWarming) {
		return p, err
	}
	if err := c.AwaitWarm(ctx, *h); err != nil {
		return Pick{}, err
	}
	return c.pick(h, req)
}

// Admit makes this the version that warms under its name.
func (v *Version) Admit() {
	if v.attach() {
		v.cluster.warming.Store(v)
	}
}

// NoteRejection records why the latest version of a name was rejected, or with nil that it was not. Call it on the loop.
func (m *Manager) NoteRejection(name string, cause error) {
	if cause == nil {
		m.rejections.Delete(name)
	} else {
		m.rejections.Store(name, cause)
	}
}
