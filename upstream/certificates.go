package upstream

import (
	"cmp"

	"github.com/hearth/hearth/internal/net/tlsconf"
)

// Credentials describes the TLS sockets of a serving cluster. The error says that one lacks a secret. It suits any goroutine.
func (m *Manager) Credentials(name string) (all []tlsconf.Description, err error) {
	v := m.Cluster(name).serving.Load()
	if v == nil {
		return nil, nil
	}
	add := func(socket *tlsconf.Upstream) {
		own, missing := socket.Describe()
		err = cmp.Or(err, missing)
		if len(own.Leaves) > 0 || own.Authorities != nil {
			all = append(all, own)
		}
	}
	add(v.connector.socket)
	for _, match := range v.connector.matches {
		add(match.socket)
	}
	return all, err
}

// secretUpdates counts the secrets that SDS has given the version's sockets.
func (v *Version) secretUpdates() uint64 {
	n := v.connector.socket.SecretUpdates()
	for _, match := range v.connector.matches {
		n += match.socket.SecretUpdates()
	}
	return n
}
