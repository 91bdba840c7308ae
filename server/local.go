package server

import (
	"context"
	"errors"
	"net"

	"github.com/hearth/hearth/lds"
)

// Connect gives a listener a connection from inside the process, as [lds.Manager.Connect] describes. Package proxyless is built on it.
func (s *Server) Connect(to lds.Target, conn net.Conn, ended func(error)) error {
	return s.listeners.Connect(to, conn, ended)
}

// ListenerGeneration changes whenever a listener is added, replaced or removed.
func (s *Server) ListenerGeneration() uint64 { return s.listeners.Generation() }

// ListenerAddrs returns the addresses on which a listener accepts, with the ports that the system has chosen. There are none
// before the server is ready, nor for a listener that is warming, binds nothing or does not exist.
func (s *Server) ListenerAddrs(name string) (addrs []net.Addr) {
	s.loop.Do(func() { addrs = s.listeners.Addrs(name) })
	return addrs
}

// FetchListener asks for a listener by name on the ADS stream, and waits until it is active, for 15 s at most. Call it again
// now and then, which is cheap: a listener that has not been fetched for an hour is dropped.
func (s *Server) FetchListener(ctx context.Context, name string) error {
	if s.XDS() == nil {
		return errors.New("the bootstrap has no ads_config to ask for a listener")
	}
	return s.listeners.Fetch(ctx, name)
}
