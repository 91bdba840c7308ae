package hcm

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/stream"
)

// conn is a client's connection. It implements [httpio.Handler].
type conn struct {
	m        *manager
	socket   net.Conn
	ctx      context.Context // the listener closes the socket when it ends
	draining context.Context
	routing  router.Conn
	life     lifetime

	// Set before the first request.
	http2  bool
	stats  *versionCounters
	values context.Context // those of ctx, for HTTP/2

	// What one HTTP/1 request leaves to the next.
	timer  router.Timer
	shared context.Context
	cancel context.CancelCauseFunc
}

func (m *manager) serveConn(ctx context.Context, client *lds.Conn) {
	m.stats.connections.begin()
	defer m.stats.connections.end()
	defer m.stats.destroyed.Add(1)
	defer func(began time.Time) { record(m.stats.connectionTime, time.Since(began)) }(time.Now())
	if client.TLS != nil {
		m.stats.secure.begin()
		defer m.stats.secure.end()
	}
	c := &conn{m: m, socket: client.Conn, ctx: ctx, draining: m.fc.Draining()}
	c.routing.Open(m.router, stream.NewPeer(client))

	err := c.serve(client)
	if _, broken := errors.AsType[*httpio.Refusal](err); broken {
		m.stats.protocolErrors.Add(1)
		m.fc.Logger.Debug("a client broke the protocol", "client", client.RemoteAddr(), "error", err)
	}
	if !errors.Is(err, httpio.ErrClientGone) && m.timeouts.linger > 0 {
		tcp.Linger(c.socket, m.timeouts.linger, m.timeouts.flush)
	}
}

// serve returns the codec's error.
func (c *conn) serve(client *lds.Conn) error {
	c.life.begin(c.m, c.socket)
	defer c.life.end()
	defer c.timer.Stop()
	defer context.AfterFunc(c.m.fc.Stopping(), c.life.stop)()

	codec := c.chooseCodec(client)
	if codec == nil {
		return httpio.ErrClientGone
	}
	c.stats.connections.begin()
	defer c.stats.connections.end()
	codec.Meter(c.m.stats.transferred)
	c.life.attach(codec, c.http2)
	if c.http2 { // an HTTP/1 client can only be told in a response
		defer context.AfterFunc(c.draining, c.leave)()
	}
	return codec.Serve(c)
}

func (c *conn) leave() { c.life.drain(c.m.stats.drains) }

// preface is as much of HTTP/2's as no HTTP/1 request starts with.
const preface = "PRI * HTTP/2"

// chooseCodec waits for the client's first bytes, and returns nil if none come.
func (c *conn) chooseCodec(client *lds.Conn) httpio.ServerConn {
	early := c.readEarly()
	if len(early) == 0 {
		return nil
	}
	c.m.stats.transferred(len(early), 0)
	switch p := &c.m.protocol; {
	case p.codec != hcmv3.HttpConnectionManager_AUTO:
		c.http2 = p.codec == hcmv3.HttpConnectionManager_HTTP2
	case client.TLS != nil && client.TLS.NegotiatedProtocol == "h2":
		c.http2 = true
	default:
		c.http2 = strings.HasPrefix(string(early), preface)
	}
	if c.http2 {
		c.stats, c.values = &c.m.stats.http2, context.WithoutCancel(c.ctx)
		codec := http2.NewServerConn(c.socket, early, c.m.protocol.http2)
		codec.LimitHeads(c.m.timeouts.head)
		codec.OnRefused(c.recordRefused)
		return codec
	}
	c.stats = &c.m.stats.http1
	return http1.NewServerConn(c.socket, early, &c.m.protocol.http1, &c.m.timeouts.head)
}

// readEarly reads enough to tell the versions apart. A client that stalls within that is left to HTTP/1's timeouts.
func (c *conn) readEarly() []byte {
	early := make([]byte, 0, 1<<10)
	for {
		n, err := c.socket.Read(early[len(early):cap(early)])
		early = early[:len(early)+n]
		if err != nil || len(early) >= len(preface) || !strings.HasPrefix(preface, string(early)) {
			return early
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(lastCall)) // if it is closed, the read fails too
	}
}

// context returns the context for a request, and how to end it.
func (c *conn) context() (context.Context, context.CancelCauseFunc) {
	if c.http2 { // the codec tells each stream of the connection's end
		return httpio.NewContext(c.values)
	}
	if c.shared == nil || c.shared.Err() != nil {
		ctx, cancel := context.WithCancelCause(c.ctx)
		c.shared, c.cancel = httpio.Share(ctx), cancel
	}
	return c.shared, c.cancel
}
