package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Dial connects to the host through the cluster's transport socket, within max_connections. The pick ends when that
// fails or the connection is closed. Pass the hint of the pick: its HighPriority, Downstream and ALPN count here.
//
// The connection is a [*Conn].
func (p Pick) Dial(ctx context.Context, h Hint) (net.Conn, error) {
	began := p.version.manager.clock()
	c, err := p.dial(ctx, h)
	p.report(Attempt{Err: err}, began, p.version.manager.clock())
	return c, err
}

func (p Pick) dial(ctx context.Context, h Hint) (net.Conn, error) {
	p.carry()
	counted := p.version.counters()
	counted.dialled.Add(1)
	c := &Conn{host: p.host, counters: counted, pick: p}
	if err := c.reserve(&h); err != nil {
		counted.overflowed.Add(1)
		c.endPick()
		return nil, p.wrap(err)
	}
	p.issue()
	blame, err := c.open(ctx, &h)
	if blame != 0 {
		p.failed(blame)
	}
	if err != nil {
		return nil, p.wrap(err)
	}
	p.host.usage().succeeded.Add(1)
	p.version.observe(p.host, outlier.Connected)
	p.tellPolicy(extension.Outcome{})
	return c, nil
}

// Connect opens a connection to the host for a pool of the caller's own, through the cluster's transport socket and within
// max_connections. It is no request: it adds nothing to the host's load, and tells outlier detection nothing. So give its
// error to the [Admission] that was waiting for it. Of the hint, HighPriority, Downstream and ALPN count.
func (h *Host) Connect(ctx context.Context, hint Hint) (*Conn, error) {
	v := h.route().version
	c := &Conn{host: h, counters: v.counters()}
	err := c.reserve(&hint)
	if err == nil {
		_, err = c.open(ctx, &hint)
	}
	if err != nil {
		return nil, v.manager.failure(v.name, h, err)
	}
	return c, nil
}

// reserve takes the connection's place under the circuit breakers.
func (c *Conn) reserve(h *Hint) error {
	c.limits = &c.counters.breakers[h.routingPriority()].Limits
	host, stats := &c.host.usage().connections, &c.counters.pool
	admitted := pool.Take(&c.limits.Connections, c.limits.MaxConnections.Load())
	if admitted && !pool.Take(&host.Active, c.limits.MaxHostConnections.Load()) {
		c.limits.Connections.Add(-1)
		admitted = false
	}
	if !admitted {
		stats[pool.CxOverflow].Add(1)
		return fmt.Errorf("%w: too many connections", ErrOverflow)
	}
	host.Total.Add(1)
	stats[pool.CxTotal].Add(1)
	stats[pool.CxActive].Add(1)
	return nil
}

// open connects. After an error the connection has ended, and blame is 0 unless the host is at fault.
func (c *Conn) open(ctx context.Context, h *Hint) (blame outlier.Outcome, err error) {
	peer := tlsconf.Peer{DefaultALPN: h.ALPN}
	if d := h.Downstream; d != nil {
		peer.Source, peer.Destination = d.Remote, d.Local
	}
	c.generation, c.began = c.host.usage().generation.Load(), time.Now()
	c.Conn, err = c.host.open(ctx, peer)
	if err != nil {
		blame = c.countFailure(ctx, err)
		c.unreserve()
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		return blame, fmt.Errorf("%w: %w", ErrConnect, err)
	}
	c.track()
	if v := c.host.route().version; v.manager.ctx.Err() != nil || v.cluster.isClosed() { // what cuts connections may have missed it
		c.abort()
		return 0, pool.ErrClosed
	}
	return 0, nil
}

// countFailure blames the host for a failed dial, unless the caller gave up or the fault is ours.
func (c *Conn) countFailure(ctx context.Context, err error) outlier.Outcome {
	if ctx.Err() != nil && !isTimeout(context.Cause(ctx)) || pool.IsLocalFault(err) {
		return 0
	}
	c.host.usage().connections.ConnectFail.Add(1)
	c.counters.pool[pool.CxConnectFail].Add(1)
	if isTimeout(err) || ctx.Err() != nil {
		c.counters.pool[pool.CxConnectTimeout].Add(1)
		return outlier.TimedOut
	}
	c.remoteClosed.Store(true)
	return outlier.Failed
}
