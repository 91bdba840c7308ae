package upstream

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/internal/net/secret"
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

// Dependents returns the means to cut the connections of a validation context that has closed.
func (m *Manager) Dependents() secret.Dependents {
	return secret.Dependents{Cut: m.cutDistrusted, CutByFiles: m.cutByFiles}
}

// cutDistrusted cuts the connections whose hosts are checked against a secret of which closed is true. It suits any goroutine.
func (m *Manager) cutDistrusted(closed func(*secret.Holder) bool) {
	m.cutConnections(func(c *Conn) bool { return slices.ContainsFunc(c.host.route().socket().Secrets(), closed) })
}

// cutByFiles cuts the connections whose hosts are checked against a validation context that its files have closed, and returns
// a lack for each cluster that has one. It may read those files, so do not call it on the loop.
func (m *Manager) cutByFiles() map[string]error {
	m.cutConnections(func(c *Conn) bool { return c.host.route().socket().FileLack() != nil })
	lacks := map[string]error{}
	for _, v := range m.serving() {
		lack := v.connector.socket.FileLack()
		for _, match := range v.connector.matches {
			lack = cmp.Or(lack, match.socket.FileLack())
		}
		if lack != nil {
			lacks[v.cluster.Name()] = lack
		}
	}
	return lacks
}
