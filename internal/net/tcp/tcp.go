// Package tcp holds what listeners and clusters both do to their sockets.
package tcp

import (
	"io"
	"net"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The most that Linux takes.
const (
	maxKeepAliveSeconds = 1<<15 - 1
	maxKeepAliveProbes  = 127
)

// KeepAlive converts Envoy's keepalive settings, and returns nil for nil. Values that are not set are left to the system.
// As in Envoy, any value of 0 turns keepalive off: Enable is then false.
func KeepAlive(cfg *corev3.TcpKeepalive) *net.KeepAliveConfig {
	if cfg == nil {
		return nil
	}
	value := func(v *wrapperspb.UInt32Value, most uint32) int {
		if v == nil {
			return -1
		}
		return int(min(v.GetValue(), most))
	}
	idle := value(cfg.GetKeepaliveTime(), maxKeepAliveSeconds)
	interval := value(cfg.GetKeepaliveInterval(), maxKeepAliveSeconds)
	probes := value(cfg.GetKeepaliveProbes(), maxKeepAliveProbes)
	if idle == 0 || interval == 0 || probes == 0 {
		return &net.KeepAliveConfig{Idle: -1, Interval: -1, Count: -1}
	}
	return &net.KeepAliveConfig{
		Enable: true, Idle: time.Duration(idle) * time.Second, Interval: time.Duration(interval) * time.Second, Count: probes,
	}
}

// layered is what wraps a connection, such as TLS.
type layered interface{ NetConn() net.Conn }

// Innermost unwraps a connection through each method NetConn() net.Conn.
func Innermost(conn net.Conn) net.Conn {
	if layer, ok := conn.(layered); ok {
		return Innermost(layer.NetConn())
	}
	return conn
}

// innermost is [Innermost] for any stream.
func innermost(stream io.Closer) io.Closer {
	if layer, ok := stream.(layered); ok {
		return Innermost(layer.NetConn())
	}
	return stream
}

// GoodbyeTimeout is how long a connection that is being closed may take to say so.
const GoodbyeTimeout = 250 * time.Millisecond

// Close closes a connection in good form, but does not let TLS's closing alert wait for a peer that has stopped reading.
func Close(conn net.Conn) {
	if _, ok := conn.(layered); ok {
		defer time.AfterFunc(GoodbyeTimeout, func() { _ = Innermost(conn).Close() }).Stop()
	}
	_ = conn.Close()
}

// Abort closes a stream so that its peer sees an error, and not a clean end. It never waits for the peer.
//
// A TCP socket is reset, and TLS above it says no farewell. A stream with a method Abort() is left to that. A unix socket
// has no way to tell its peer, and is only closed.
func Abort(stream io.Closer) {
	inner := innermost(stream)
	switch inner := inner.(type) {
	case interface{ Abort() }:
		inner.Abort()
	case *net.TCPConn:
		_ = inner.SetLinger(0) // it fails only on a socket that is closed already
	}
	inner.Close()
	stream.Close() // for what the wrappers hold
}

// Disconnected reports whether the stream is a TCP socket whose connection is over: it was reset, or both sides have ended it.
func Disconnected(stream io.Closer) bool {
	socket, ok := innermost(stream).(*net.TCPConn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	var peerErr error
	err = raw.Control(func(fd uintptr) { _, peerErr = unix.Getpeername(int(fd)) })
	return err != nil || peerErr != nil
}
