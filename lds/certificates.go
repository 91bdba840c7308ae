package lds

import (
	"maps"
	"slices"

	"github.com/hearth/hearth/internal/net/tlsconf"
)

// Credentials describes the TLS sockets of the active listeners, by the listeners' names. It suits any goroutine.
func (m *Manager) Credentials() (all []tlsconf.Description) {
	listeners := m.callable.all()
	for _, name := range slices.Sorted(maps.Keys(listeners)) {
		for _, c := range listeners[name].chains {
			if own, _ := c.tls.Describe(); len(own.Leaves) > 0 { // one that lacks a secret has nothing to show
				all = append(all, own)
			}
		}
	}
	return all
}
