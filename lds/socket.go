package lds

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/listen"
)

// Binder makes the sockets of listeners, and of the admin address, in place of the operating system. The network is
// "tcp" or "unix", and the address is an IP address and port, or a path. Socket options in the configuration are not
// applied. For a listener it is called on the server's control goroutine, as are the socket's Listen and Close, so none
// of them may block.
type Binder func(network, address string) (Socket, error)

// Socket holds a listener's address from when the listener is added. It should refuse connections until Listen is
// called, which happens once, before any Accept, when the listener is warm and the server ready.
//
// A connection from Accept may have a method OriginalDst() netip.AddrPort, to say where it was redirected from.
type Socket interface {
	net.Listener
	Listen() error
}

const (
	firstAcceptPause = 5 * time.Millisecond
	lastAcceptPause  = time.Second
	acceptWarningGap = time.Minute // near the limit of descriptors, failures alternate with successes
)

// socket is a bound address. It passes from version to version, and from a removed listener to one that the same update
// adds, so that no connection is refused in between.
type socket struct {
	Socket
	spec   listen.Spec
	target atomic.Pointer[target] // nil between two listeners: connections then wait
	wake   chan struct{}          // says that target was set
	closed chan struct{}

	holders   int // versions; owned by the loop, as is listening
	listening bool
}

// target is where a socket's connections go.
type target struct {
	front     *front
	keepAlive *net.KeepAliveConfig
}

// place groups the sockets that could get in each other's way.
type place struct {
	port uint16
	path string
}

func placeOf(a listen.Address) place { return place{a.IP.Port(), a.Path} }

// hold gives l a socket for each address: one that is bound already if it suits, or else a new one.
func (m *Manager) hold(l *listener, predecessors ...*listener) error {
	for _, a := range l.front.addresses {
		candidates := m.sockets[placeOf(a.Address)]
		if a.Ephemeral() { // the port that the system chose stays with the name
			candidates = nil
			for _, p := range predecessors {
				if p != nil {
					candidates = append(candidates, p.sockets...)
				}
			}
		}
		i := slices.IndexFunc(candidates, func(s *socket) bool {
			suits := s.spec.SameSocket(a.Spec) || m.config.Bind != nil && s.spec.Address == a.Address
			return suits && !slices.Contains(l.sockets, s)
		})
		var s *socket
		if i >= 0 {
			s = candidates[i]
		} else {
			bound, err := m.bind(a.Spec)
			if err != nil {
				m.counts.createFailures++
				return fmt.Errorf("cannot bind %s: %w", a, err)
			}
			m.counts.created++
			s = &socket{Socket: bound, spec: a.Spec, wake: make(chan struct{}, 1), closed: make(chan struct{})}
			m.sockets[placeOf(a.Address)] = append(m.sockets[placeOf(a.Address)], s)
		}
		s.holders++
		l.sockets = append(l.sockets, s)
	}
	return nil
}

func (m *Manager) bind(spec listen.Spec) (Socket, error) {
	if m.config.Bind != nil {
		return m.config.Bind(spec.Network(), spec.String())
	}
	var siblings []*listen.Socket
	for _, s := range m.sockets[placeOf(spec.Address)] {
		if s.spec.Overlaps(spec) {
			siblings = append(siblings, s.Socket.(*listen.Socket))
		}
	}
	return listen.Bind(spec, siblings)
}

// letGo ends l's hold on its sockets. Those that nothing has taken up by the end of the batch are closed.
func (m *Manager) letGo(l *listener) {
	for _, s := range l.sockets {
		if s.holders--; s.holders == 0 {
			m.env.Loop.Defer(func() { m.closeUnheld(s) })
		}
	}
	l.sockets = nil
}

func (m *Manager) closeUnheld(s *socket) {
	at := placeOf(s.spec.Address)
	i := slices.Index(m.sockets[at], s)
	if s.holders > 0 || i < 0 {
		return
	}
	if m.sockets[at] = slices.Delete(m.sockets[at], i, i+1); len(m.sockets[at]) == 0 {
		delete(m.sockets, at)
	}
	close(s.closed)
	s.Close()
}

// listen opens l's sockets to connections, which wait until [listener.attach].
func (m *Manager) listen(l *listener) error {
	for i, s := range l.sockets {
		var err error
		if system, ok := s.Socket.(*listen.Socket); ok {
			err = system.SetMode(l.front.addresses[i].Mode)
		}
		if err == nil && !s.listening {
			if err = s.Listen(); err == nil {
				s.listening = true
				m.running.Go(func() { m.accept(s) })
			}
		}
		if err != nil {
			m.counts.createFailures++
			return fmt.Errorf("cannot listen on %s: %w", s.spec, err)
		}
	}
	return nil
}

// attach sends the connections of l's sockets to l.
func (l *listener) attach() {
	for i, s := range l.sockets {
		s.target.Store(&target{l.front, l.front.addresses[i].keepAlive})
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// detach is the reverse of attach. It leaves alone the sockets that a successor has attached.
func (l *listener) detach(successor *listener) {
	for _, s := range l.sockets {
		if successor == nil || !slices.Contains(successor.sockets, s) {
			s.target.Store(nil)
		}
	}
}

// accept runs until the socket is closed. Any other error, such as a lack of file descriptors, only makes it pause.
func (m *Manager) accept(s *socket) {
	var pause time.Duration
	var warned time.Time
	for {
		conn, err := s.Accept()
		if err == nil {
			pause = 0
			m.dispatch(s, conn)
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
		if time.Since(warned) >= acceptWarningGap {
			warned = time.Now()
			m.env.Log.Warn("cannot accept connections; trying again", "address", s.spec.String(), "error", err)
		}
	}
}

func (m *Manager) dispatch(s *socket, conn net.Conn) {
	for {
		t := s.target.Load()
		if t == nil {
			select {
			case <-s.wake:
			case <-s.closed:
				conn.Close()
				return
			}
		} else if t.front.enter() { // a front ends only after its sockets have been given another target
			m.running.Go(func() {
				if tcp, ok := conn.(*net.TCPConn); ok && t.keepAlive != nil {
					_ = tcp.SetKeepAliveConfig(*t.keepAlive) // the connection works without it
				}
				m.serve(t.front, conn)
			})
			return
		}
	}
}
