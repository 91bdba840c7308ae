package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
)

// settingsTimeout is how long an HTTP/2 host may take to allow a first stream.
const settingsTimeout = 15 * time.Second

// conn is one pooled connection, and the observer of its codec.
type conn struct {
	pool        *Pool
	part        *partition
	socket      net.Conn
	codec       httpio.ClientConn
	tls         *tls.ConnectionState
	multiplexed bool
	began       time.Time

	wasCut    atomic.Bool // the pool closed it regardless of its requests
	malformed atomic.Bool // it has been counted as a protocol error

	// Guarded by the pool's lock.
	established bool
	slots       int // how many requests it takes at a time
	active      int
	served      int
	retired     bool
	removed     bool
	listed      bool  // in part.ready
	interrupted bool  // a request has failed with it
	closed      bool  // the codec has said so
	cause       error // and why
	idleSince   time.Time
	idleTimer   *time.Timer // not reset by each request: it looks at idleSince when it fires
	ageTimer    *time.Timer
}

// connect makes one connection for the partition. If it fails, so do all the waiters, as in Envoy.
func (p *Pool) connect(ctx context.Context, part *partition) {
	defer p.unhold()
	p.cfg.Stats[CxTotal].Add(1)
	p.cfg.Stats[CxActive].Add(1)
	p.cfg.Host.Total.Add(1)
	c := &conn{pool: p, part: part, began: time.Now()}
	err := c.open(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	part.dialing--
	if err != nil {
		p.failConnect(part, err)
		return
	}
	c.established, c.retired = true, p.closed
	part.conns[c] = struct{}{}
	if age := p.cfg.Options.maxDuration; age > 0 {
		c.ageTimer = time.AfterFunc(age, c.expire)
	}
	// Even if it is dead already it gets a slot: a waiter must learn of that, or the pool would dial for ever.
	slots, open := c.codec.Capacity()
	c.setSlots(max(slots, 1))
	p.settle(c)
	if c.closed {
		p.bury(c)
	} else if !open {
		p.retire(c)
	}
}

func (p *Pool) failConnect(part *partition, err error) {
	s := p.cfg.Stats
	timeout, _ := errors.AsType[net.Error](err)
	timedOut, blamed := timeout != nil && timeout.Timeout(), !p.closed && !IsLocalFault(err)
	p.returnConnection()
	s[CxActive].Add(-1)
	s.countDestroyed(blamed && !timedOut, false)
	if blamed {
		if timedOut {
			s[CxConnectTimeout].Add(1)
		}
		s[CxConnectFail].Add(1)
		p.cfg.Host.ConnectFail.Add(1)
	}
	if !p.closed {
		s[RqPendingFailureEject].Add(int64(part.waiters.Len()))
		p.failWaiters(part, fmt.Errorf("%w: %w", ErrConnect, err))
	}
	p.prune(part)
}

func (c *conn) open(ctx context.Context) error {
	p, k := c.pool, c.part.key
	p.cfg.Group.makeRoom()
	socket, err := p.cfg.Dial(ctx, k.peer())
	if OutOfDescriptors(err) {
		p.cfg.Group.CloseIdle()
		socket, err = p.cfg.Dial(ctx, k.peer())
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.hold() // until Closed
	p.mu.Unlock()
	p.cfg.Group.countSockets(1)
	c.socket = socket
	if secure, ok := socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		c.tls = new(secure.ConnectionState())
	}
	c.multiplexed = k.protocol == useHTTP2 || k.protocol == negotiated && c.tls != nil && c.tls.NegotiatedProtocol == "h2"
	if !c.multiplexed {
		p.cfg.Stats[CxHTTP1Total].Add(1)
		c.codec = http1.NewClientConn(socket, c, &p.cfg.Options.http1)
		return nil
	}

	p.cfg.Stats[CxHTTP2Total].Add(1)
	codec := http2.NewClientConn(socket, c, p.cfg.Options.http2)
	c.codec = codec
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	err = codec.AwaitCapacity(ctx)
	if err != nil {
		_ = codec.Close()
	}
	return err
}

// Transferred implements [httpio.ClientObserver].
func (c *conn) Transferred(read, written int) {
	if read > 0 {
		c.pool.cfg.Stats[CxRxBytesTotal].Add(int64(read))
	}
	if written > 0 {
		c.pool.cfg.Stats[CxTxBytesTotal].Add(int64(written))
	}
}

// CapacityChanged implements [httpio.ClientObserver].
func (c *conn) CapacityChanged() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	if c.established {
		c.refresh()
		c.pool.settle(c)
	}
}

// Closed implements [httpio.ClientObserver]. Every connection ends here, whoever decided it.
func (c *conn) Closed(cause error) {
	p := c.pool
	defer p.unhold()
	p.cfg.Group.countSockets(-1)
	c.countIfMalformed(cause)
	p.mu.Lock()
	defer p.mu.Unlock()
	c.closed, c.cause = true, cause
	if c.established {
		p.bury(c)
	}
}

func (c *conn) countIfMalformed(err error) {
	if errors.Is(err, httpio.ErrProtocol) && !c.malformed.Swap(true) {
		c.pool.cfg.Stats[CxProtocolError].Add(1)
	}
}

// refresh asks the codec what the connection can take now.
func (c *conn) refresh() {
	slots, open := c.codec.Capacity()
	c.retired = c.retired || !open
	if open && slots != c.slots {
		c.setSlots(slots)
	}
}

func (c *conn) setSlots(slots int) {
	c.slots = slots
	if slots > 0 {
		c.part.capacity = min(slots, c.pool.cfg.Options.maxRequests)
	}
}

func (c *conn) available() bool { return !c.removed && !c.retired && c.active < c.slots }

// relist keeps c in its partition's ready list exactly while it is available.
func (c *conn) relist() {
	if c.listed == c.available() {
		return
	}
	ready := &c.part.ready
	c.listed = !c.listed
	if c.listed {
		*ready = append(*ready, c)
		c.pool.free.Add(1)
		return
	}
	c.pool.free.Add(-1)
	for i, other := range slices.Backward(*ready) {
		if other == c {
			*ready = slices.Delete(*ready, i, i+1)
			return
		}
	}
}

func (c *conn) checkIdle() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch left := p.cfg.Options.idleTimeout - time.Since(c.idleSince); {
	case c.removed || c.active > 0:
		c.idleTimer = nil
	case left > 0:
		c.idleTimer.Reset(left)
	default:
		p.cfg.Stats[CxIdleTimeout].Add(1)
		p.retire(c)
	}
}

func (c *conn) expire() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.removed && !c.retired {
		p.cfg.Stats[CxMaxDurationReached].Add(1)
		p.retire(c)
	}
}
