// Package testnet is a network in memory, for tests that run a whole server under testing/synctest, or that load
// configuration whose addresses must never be touched.
package testnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"google.golang.org/grpc/test/bufconn"

	"github.com/hearth/hearth/lds"
)

// Network is a set of bound addresses. The zero value is empty. It is safe for concurrent use.
type Network struct {
	mu      sync.Mutex
	sockets map[string]*socket
}

type socket struct {
	*bufconn.Listener
	network   *Network
	address   string
	listening bool // guarded by the network's lock
}

// Bind is an [lds.Binder].
func (n *Network) Bind(network, address string) (lds.Socket, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sockets[address] != nil {
		return nil, &net.OpError{Op: "bind", Net: network, Err: syscall.EADDRINUSE}
	}
	if n.sockets == nil {
		n.sockets = map[string]*socket{}
	}
	s := &socket{Listener: bufconn.Listen(64 << 10), network: n, address: address}
	n.sockets[address] = s
	return s, nil
}

// Listen binds an address and listens on it.
func (n *Network) Listen(address string) (net.Listener, error) {
	s, err := n.Bind("tcp", address)
	if err != nil {
		return nil, err
	}
	return s, s.Listen()
}

// Dial connects to a listening address. Any other refuses.
func (n *Network) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	n.mu.Lock()
	s := n.sockets[address]
	listening := s != nil && s.listening
	n.mu.Unlock()
	if !listening {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	return s.DialContext(ctx)
}

func (s *socket) Listen() error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	s.listening = true
	return nil
}

func (s *socket) Addr() net.Addr {
	if ap, err := netip.ParseAddrPort(s.address); err == nil {
		return net.TCPAddrFromAddrPort(ap)
	}
	return &net.UnixAddr{Net: "unix", Name: s.address}
}

func (s *socket) Close() error {
	s.network.mu.Lock()
	if s.network.sockets[s.address] == s {
		delete(s.network.sockets, s.address)
	}
	s.network.mu.Unlock()
	return s.Listener.Close()
}
