package sim

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/test/testnet"
	listeners "github.com/hearth/hearth/lds"
)

// world is all that the server can reach: the control plane, DNS, upstream hosts, ports and the log. It is in memory.
type world struct {
	plane
	network testnet.Network // leads to the control plane
	warned  sync.Map        // the resources that the log says have a closed part
	sockets sync.Map        // *socket by port

	lookups, checksRunning, readyLines atomic.Int64
	lastReminder                       atomic.Int64 // in Unix nanoseconds
}

func (w *world) resolve(ctx context.Context, name string) (addrs []netip.Addr, ttl time.Duration, err error) {
	w.lookups.Add(1)
	addrs, err = w.lookUp(ctx, name)
	return addrs, 0, err
}

func hostOf(address string) rune { return rune(address[len("127.0.0.")]) }

// traffic is the key of a context that marks a dial as no health check.
type traffic struct{}

func (w *world) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if address == planeAddress {
		return w.network.Dial(ctx, network, address)
	}
	if ctx.Value(traffic{}) != nil {
		conn, _ := net.Pipe()
		return conn, nil
	}
	w.checksRunning.Add(1)
	defer w.checksRunning.Add(-1)
	host := hostOf(address)
	select {
	case <-time.After(checkDelay[host]):
	case <-ctx.Done():
	}
	if !passes(host) || ctx.Err() != nil {
		return nil, syscall.ECONNREFUSED
	}
	conn, _ := net.Pipe()
	return conn, nil
}

// socket is a listener's port. Its connections have no buffers, which makes them cheap enough to try after every step.
type socket struct {
	world     *world
	port      string
	listening atomic.Bool
	conns     chan net.Conn
}

func (w *world) bind(_, address string) (listeners.Socket, error) {
	s := &socket{world: w, port: address[len("127.0.0.1:"):], conns: make(chan net.Conn)}
	if _, taken := w.sockets.LoadOrStore(s.port, s); taken {
		return nil, syscall.EADDRINUSE
	}
	return s, nil
}

func (s *socket) Listen() error  { s.listening.Store(true); return nil }
func (s *socket) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (s *socket) Close() error   { s.world.sockets.Delete(s.port); close(s.conns); return nil }

func (s *socket) Accept() (net.Conn, error) {
	if conn, open := <-s.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

const refused = "bound, but refuses"

// visit is the server's end of a client's connection.
type visit struct {
	net.Conn
	originalDst netip.AddrPort // valid if it was redirected
	stays       bool           // the client wants it to outlast the greeting
}

func (v *visit) OriginalDst() netip.AddrPort { return v.originalDst }

// greet returns what a client of the socket is told.
func (s *socket) greet() string {
	if !s.listening.Load() {
		return refused
	}
	conn := s.connect(new(visit))
	defer conn.Close()
	return cmp.Or(string(must(io.ReadAll(conn))), nothing)
}

func (s *socket) connect(v *visit) (client net.Conn) {
	client, v.Conn = net.Pipe()
	s.conns <- v
	return client
}

// journal is the server's log handler.
type journal struct{ *world }

func (journal) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (j journal) WithAttrs([]slog.Attr) slog.Handler             { return j }
func (j journal) WithGroup(string) slog.Handler                  { return j }

func (j journal) Handle(_ context.Context, r slog.Record) error {
	switch r.Message {
	case "ready":
		j.readyLines.Add(1)
	case "start-up is waiting", "still warming":
		j.lastReminder.Store(r.Time.UnixNano())
	case "a part of the configuration is closed to traffic":
		j.warned.Store(resourceOf(r), true)
	case "no part is closed any more":
		j.warned.Delete(resourceOf(r))
	}
	return nil
}

func resourceOf(r slog.Record) string {
	for a := range r.Attrs {
		if a.Key == "resource" {
			return a.Value.String()
		}
	}
	return ""
}
