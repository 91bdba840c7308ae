package lds

import (
	"errors"
	"net"
	"time"

	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/lds/internal/overload"
)

const (
	firstAcceptPause = 5 * time.Millisecond
	lastAcceptPause  = time.Second
)

var errNoPlace = errors.New("the remaining file descriptors are kept for upstream connections and the admin port")

// accept runs until the socket is closed. Any other error, such as a lack of file descriptors, only makes it pause.
func (m *Manager) accept(s *socket) {
	defer close(s.ended)
	var pause time.Duration
	var firsts logfile.Firsts[struct{}] // near the limit of descriptors, failures alternate with successes
	warn := func(err error) {
		if firsts.Is(struct{}{}) {
			m.env.Log.Warn("cannot accept connections for now", "address", s.spec.String(), "error", err)
		}
	}
	for {
		conn, err := s.Accept()
		if err == nil {
			pause = 0
			m.dispatch(s, conn, warn)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		pause = min(max(2*pause, firstAcceptPause), lastAcceptPause)
		select {
		case <-s.closed:
			return
		case <-time.After(pause):
		}
		warn(err)
	}
}

// dispatch starts a connection's goroutine, once there is a place for it and a listener.
func (m *Manager) dispatch(s *socket, conn net.Conn, warn func(error)) {
	t := s.enterTarget()
	if t == nil {
		conn.Close()
		return
	}
	if t.front.overload.Applies(overload.RejectConnections) {
		t.front.stats.overloadRejections.Add(1)
		t.front.leave()
		conn.Close()
		return
	}
	if !t.front.overload.AwaitRelief(s.closed) || !m.limits.admit(t.front) {
		t.front.leave()
		conn.Close()
		return
	}
	if !m.limits.takePlace(s.closed, warn) {
		m.limits.dismiss(t.front)
		t.front.leave()
		conn.Close()
		return
	}
	m.running.Go(func() {
		defer m.limits.freePlace()
		if tcp, ok := conn.(*net.TCPConn); ok && t.keepAlive != nil {
			_ = tcp.SetKeepAliveConfig(*t.keepAlive) // the connection works without it
		}
		m.serve(t.front, conn)
	})
}

// enterTarget waits until the socket has a listener, and enters its front. It returns nil if the socket closes first.
func (s *socket) enterTarget() *target {
	for {
		t := s.target.Load()
		if t == nil {
			select {
			case <-s.wake:
			case <-s.closed:
				return nil
			}
		} else if t.front.enter() { // a front ends only after its sockets have been given another target
			return t
		}
	}
}
