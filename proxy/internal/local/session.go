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
	// maxSpare is how many slots a session keeps for later requests.
	maxSpare = 64
)

// session implements [inproc.Session].
type session struct {
	routing router.Conn
	over    chan struct{}   // closed when it is retired, and nobody is in
	ctx     context.Context // ends when its requests must; it has no values
	cancel  context.CancelCauseFunc

	mu      sync.Mutex
	entered int
	used    bool // since the last look
	retired bool
	spare   []*slot
}

// Serve gives the program a session, and returns when that has ended. It is retired when draining ends.
func Serve(ctx, draining context.Context, rt *router.Router, client *lds.Conn, conn *inproc.Conn) {
	s := &session{over: make(chan struct{}), entered: 1}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	defer s.cancel(nil)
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
	for _, slot := range s.spare {
		slot.close()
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
	s.Retire()
	s.cancel(net.ErrClosed)
}

// take returns a slot for a call that has entered.
func (s *session) take(lifetime context.Context) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	for last := len(s.spare) - 1; last >= 0; last-- {
		taken := s.spare[last]
		s.spare = s.spare[:last]
		if taken.bind(lifetime) {
			return taken
		}
		taken.close()
	}
	made := newSlot(s.ctx)
	made.bind(lifetime)
	return made
}

func (s *session) leave(used *slot) {
	used.returned.Store(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.spare) < maxSpare && used.ctx.Err() == nil {
		s.spare = append(s.spare, used)
	} else {
		used.close()
	}
	s.entered--
	if s.retired && s.entered == 0 {
		close(s.over)
	}
}
