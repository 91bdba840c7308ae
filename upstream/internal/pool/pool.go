// Package pool keeps the HTTP connections of one host, under limits that its whole cluster shares.
//
// It does its own accounting instead of following [http.ClientConn]'s state hook, which can miss a change that is undone
// while the hook runs. A connection's methods may close it, and closing takes the pool's lock, so they are never called
// with that lock held.
package pool

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// The errors of a request, and of reading its response. Any other is the caller's doing, and says nothing of the host.
var (
	ErrOverflow      = errors.New("upstream overflow")
	ErrConnect       = errors.New("upstream connect error")
	ErrReset         = errors.New("upstream reset")
	ErrRefused       = errors.New("stream refused") // comes with ErrReset; the host did not process the request
	ErrStreamTimeout = errors.New("max_stream_duration reached")
	ErrWaiting       = errors.New("while waiting for a connection") // comes with the cause of the context's end, unless the host was slow to connect
	ErrClosed        = errors.New("connection pool closed")
)

// IsLocalFault reports whether a connection failed for what this process lacks: a secret, descriptors or its source port.
func IsLocalFault(err error) bool {
	return errors.Is(err, secret.ErrAbsent) ||
		errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRINUSE)
}

// Config is what a pool needs. Only Options, Group and OnRequest may be nil.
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
}

// Downstream is the client's connection. Requests share an upstream connection only if theirs are equal, so leave it
// zero unless the transport socket sends it in a PROXY header.
type Downstream struct{ Source, Destination netip.AddrPort }

// Pool holds the connections to one host. While it has none, it has no goroutine or timer.
type Pool struct {
	cfg Config

	mu       sync.Mutex
	parts    map[key]*partition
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
	if p.holds--; p.holds == 0 {
		p.cancel()
		p.dialCtx, p.cancel = nil, nil
		p.cfg.Group.leave(p)
	}
	p.held.Done()
}

// Group knows the pools that have connections, so that their owner may forget one that drains. The zero value is ready.
type Group struct {
	mu     sync.Mutex
	pools  map[*Pool]struct{}
	closed bool
}

// Close closes every pool of the group, also those that would connect later, and waits for their connections.
func (g *Group) Close() {
	g.mu.Lock()
	g.closed = true
	pools := slices.Collect(maps.Keys(g.pools))
	g.mu.Unlock()
	for _, p := range pools {
		p.shut()
	}
	for _, p := range pools {
		p.held.Wait()
	}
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

// key is what a connection is made for. Only requests with equal keys share one.
type key struct {
	protocol   protocol // never asDownstream
	http1Only  bool     // ALPN must not choose HTTP/2
	serverName string
	verifyName string
	downstream Downstream
}

func (k key) peer() tlsconf.Peer {
	peer := tlsconf.Peer{ServerName: k.serverName, VerifyName: k.verifyName, Source: k.downstream.Source, Destination: k.downstream.Destination}
	switch {
	case k.http1Only:
		peer.ALPN = []string{"http/1.1"}
	case k.protocol == http1:
		peer.DefaultALPN = []string{"http/1.1"}
	case k.protocol == http2:
		peer.DefaultALPN = []string{"h2"}
	default:
		peer.DefaultALPN = []string{"h2", "http/1.1"}
	}
	return peer
}
