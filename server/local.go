package server

import (
	"net"

	"github.com/hearth/hearth/lds"
)

// Connect gives a listener a connection from inside the process, as [lds.Manager.Connect] describes. Package proxyless is built on it.
func (s *Server) Connect(to lds.Target, conn net.Conn, ended func(error)) error {
	return s.listeners.Connect(to, conn, ended)
}

// ListenerGeneration changes whenever a listener is added, replaced or removed.
func (s *Server) ListenerGeneration() uint64 { return s.listeners.Generation() }
