// Package local serves a program's own requests with a router: it is to them what package hcm is to a socket.
package local

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	// idleTime is how long a session stays without a new request, at least.
	idleTime = 90 * time.Second
	// maxSpare is how many timers a session keeps for later requests.
	maxSpare = 64
)

// session implements [inproc.Session].
type session struct {
	routing router.Conn
	over    chan struct{} // closed when it is retired, and nobody is in

	mu      sync.Mutex
	entered int
	used    bool // since the last look
	retired bool
	cause   error // set once its requests must end
	calls   map[*call]struct{}
	spare   []*router.Timer
}

// Serve gives the program a session, and returns when that has ended. It is retired when draining ends.
func Serve(ctx, draining context.Context, rt *router.Router, client *lds.Conn, conn *inproc.Conn) {
	s := &session{over: make(chan struct{}), entered: 1, calls: map[*call]struct{}{}}
	peer := stream.NewPeer(client)
	if peer.OriginalDst.Addr().IsUnspecified() { // only the port is known, and no cluster must dial that
		peer.OriginalDst = netip.AddrPort{}
	}
	s.routing.Open(rt, peer)
	select {
	case conn.Sessions <- s:
	case <-conn.Closed():
		return
	}
	defer context.AfterFunc(draining, s.Retire)()
	s.await(ctx, conn)
	for _, timer := range s.spare {
		timer.Stop()
	}
}

func (s *session) await(ctx context.Context, conn *inproc.Conn) {
	idle := time.NewTicker(idleTime)
	defer idle.Stop()
	for {
		select {
		case <-s.over:
			return
		case <-idle.C:
			s.retireIfIdle()
			continue
		case <-ctx.Done():
		case <-conn.Closed():
		}
		s.cut()
		<-s.over
		return
	}
}

// Enter is [inproc.Session.Enter].
func (s *session) Enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired {
		return false
	}
	s.entered++
	s.used = true
	return true
}

// Retire is [inproc.Session.Retire].
func (s *session) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire()
}

func (s *session) retire() {
	if !s.retired && s.entered == 0 {
		close(s.over)
	}
	s.retired = true
}

func (s *session) retireIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.used {
		s.retire()
	}
	s.used = false
}

// cut ends every request: the chain's drain time is over, it has been closed, or the server has.
func (s *session) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire()
	s.cause = net.ErrClosed
	for c := range s.calls {
		c.cancel(s.cause)
	}
}

// add takes a call that has entered, and gives it a timer.
func (s *session) add(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[c] = struct{}{}
	if last := len(s.spare) - 1; last >= 0 {
		c.timer, s.spare = s.spare[last], s.spare[:last]
	} else {
		c.timer = new(router.Timer)
	}
	if s.cause != nil {
		c.cancel(s.cause)
	}
}

func (s *session) leave(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, c)
	if len(s.spare) < maxSpare {
		s.spare = append(s.spare, c.timer)
	} else {
		c.timer.Stop()
	}
	s.entered--
	if s.retired && s.entered == 0 {
		close(s.over)
	}
}
