package pool

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// The errors of a request, and of reading its response. Any other is the caller's doing, and says nothing of the host.
var (
	ErrOverflow      = errors.New("upstream overflow")
	ErrConnect       = errors.New("upstream connect error")
	ErrReset         = errors.New("upstream reset")
	ErrRefused       = errors.New("stream refused") // comes with ErrReset; the host did not process the request
	ErrProtocol      = httpio.ErrProtocol           // comes with ErrReset; the response is malformed, or beyond the limits
	ErrStreamTimeout = errors.New("max_stream_duration reached")
	ErrWaiting       = errors.New("while waiting for a connection") // comes with the cause of the context's end, unless the host was slow to connect
	ErrClosed        = errors.New("connection pool closed")
)

// IsLocalFault reports whether a connection failed for what this process lacks: a secret, descriptors, ports or memory.
func IsLocalFault(err error) bool {
	return errors.Is(err, secret.ErrAbsent) ||
		errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRINUSE) ||
		errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

// Config is what a pool needs. Only Options, Group and the hooks may be nil.
type Config struct {
	Options *Options
	// Dial connects and shakes hands, within the cluster's connect timeout. Its context ends when the pool closes.
	Dial   func(context.Context, tlsconf.Peer) (net.Conn, error)
	Limits *Limits
	Stats  *Stats
	Host   *HostStats
	Group  *Group
	// OnRequest is called once for each request that gets a connection.
	OnRequest func()
	// OnClose is called for each connection that had been established, with how long it lasted.
	OnClose func(time.Duration)
	// Preconnect says how many slots to provide for each request. Up to 1, only requests that wait get a new connection.
	Preconnect func() float64
}

// Pool holds the connections to one host. While it has none, it has no goroutine or timer.
type Pool struct {
	cfg  Config
	free atomic.Int32 // the connections in ready lists; written under the lock

	mu       sync.Mutex
	parts    map[key]*partition
	latest   *partition // the one of parts that was last asked for, which spares most requests the hashing of a key
	draining bool
	closed   bool
	holds    int             // goroutines and open sockets; the pool is in its group while there are any
	dialCtx  context.Context // set while there are holds
	cancel   context.CancelFunc
	held     sync.WaitGroup // counts the holds too, for Close
}

// New returns an empty pool.
func New(cfg Config) *Pool {
	if cfg.Options == nil {
		cfg.Options = defaultOptions()
	}
	return &Pool{cfg: cfg, parts: map[key]*partition{}}
}

// Drain closes each connection as soon as it is idle, from now on. Requests still work. It does not block.
func (p *Pool) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining = true
	p.eachConn(p.settle)
}

// Recycle gives the current connections no more requests, and closes each when it is idle. It does not block.
func (p *Pool) Recycle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eachConn(p.retire)
}

// Reset closes the current connections at once. Their requests fail with [ErrReset]. It does not block.
func (p *Pool) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eachConn(p.cut)
}

// Close fails all requests with [ErrClosed], and returns when every connection is closed.
func (p *Pool) Close() {
	p.shut()
	p.held.Wait()
}

func (p *Pool) shut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.cancel != nil {
		p.cancel()
	}
	for _, part := range p.parts {
		p.failWaiters(part, ErrClosed)
	}
	p.eachConn(p.cut)
}

// Empty reports whether the pool has no connection, open or on its way.
func (p *Pool) Empty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.parts) == 0
}

func (p *Pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// eachConn calls f, which may add and remove connections, for those that are established now.
func (p *Pool) eachConn(f func(*conn)) {
	var conns []*conn
	for _, part := range p.parts {
		conns = slices.AppendSeq(conns, maps.Keys(part.conns))
	}
	for _, c := range conns {
		f(c)
	}
}

// hold keeps Close from returning until unhold. It is called with the lock held. The first hold fails if the group is
// closed.
func (p *Pool) hold() bool {
	if p.holds == 0 {
		if !p.cfg.Group.join(p) {
			return false
		}
		p.dialCtx, p.cancel = context.WithCancel(context.Background())
	}
	p.holds++
	p.held.Add(1)
	return true
}

func (p *Pool) unhold() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds--
	if p.holds == 0 {
		p.cancel()
		p.dialCtx, p.cancel = nil, nil
		p.cfg.Group.leave(p)
	}
	p.held.Done()
}
