package lds

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/internal/control/loop"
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

// socket is a bound address. It passes from version to version, and from a removed listener to one that the same update
// adds, so that no connection is refused in between.
type socket struct {
	Socket
	spec   listen.Spec
	target atomic.Pointer[target] // nil between two listeners: connections then wait
	wake   chan struct{}          // says that target was set
	closed chan struct{}
	ended  chan struct{} // closed when it accepts no more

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
	for _, a := range l.front.bound {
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
			s = &socket{Socket: bound, spec: a.Spec, wake: make(chan struct{}, 1), closed: make(chan struct{}), ended: make(chan struct{})}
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
		s.holders--
		if s.holders == 0 {
			m.env.Loop.At(loop.Release, func() { m.closeUnheld(s) })
		}
	}
	l.sockets = nil
}

func (m *Manager) closeUnheld(s *socket) {
	if s.holders == 0 && m.forget(s) {
		s.close()
	}
}

// forget keeps later versions from finding s. It reports false if that was done before.
func (m *Manager) forget(s *socket) bool {
	at := placeOf(s.spec.Address)
	i := slices.Index(m.sockets[at], s)
	if i < 0 {
		return false
	}
	m.sockets[at] = slices.Delete(m.sockets[at], i, i+1)
	if len(m.sockets[at]) == 0 {
		delete(m.sockets, at)
	}
	return true
}

func (s *socket) close() {
	s.target.Store(nil)
	close(s.closed)
	s.Close()
}

// stopAccepting takes its sockets from the active version l. One whose port another process may share first serves the
// connections that are on their way to it.
func (m *Manager) stopAccepting(l *listener) {
	for i, s := range l.sockets {
		system, ok := s.Socket.(*listen.Socket)
		if !ok || !s.listening || !l.front.addresses[i].ReusePort || system.HandOver() != nil {
			s.target.Store(nil)
			continue
		}
		m.forget(s)
		l.front.enter() // l owns it, so this cannot fail
		m.handOvers = append(m.handOvers, s.closed)
		m.running.Go(func() {
			defer l.front.leave()
			defer s.close()
			select {
			case <-s.ended:
			case <-m.ctx.Done():
			}
		})
	}
}

// listen opens l's sockets to connections, which wait until [listener.attach].
func (m *Manager) listen(l *listener) error {
	for i, s := range l.sockets {
		if err := m.open(s, l.front.addresses[i].Spec); err != nil {
			m.counts.createFailures++
			return fmt.Errorf("cannot listen on %s: %w", s.spec, err)
		}
	}
	return nil
}

// open makes a socket listen, with the settings that may differ from those that it was made with.
func (m *Manager) open(s *socket, spec listen.Spec) error {
	if system, ok := s.Socket.(*listen.Socket); ok {
		if err := system.SetMode(spec.Mode); err != nil {
			return err
		}
		if spec.ReusePort {
			if err := system.SharePort(); err != nil {
				return err
			}
		}
	}
	if s.listening {
		return nil
	}
	if err := s.Listen(); err != nil {
		return err
	}
	s.listening = true
	m.running.Go(func() { m.accept(s) })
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
