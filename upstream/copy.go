package upstream

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// canCopy reports whether this is an EDS cluster of which no setting depends on its names or metadata, and none has state.
func (v *Version) canCopy() bool {
	b, k := v.balanced(), &v.connector
	return v.ordinary && b != nil && b.subscribed && b.checks == nil && v.hash == nil && k.rare == nil && k.sources == v.manager.options.sources
}

// filesPresent reports whether the files that the transport sockets name still exist, as Build would demand.
func (k *connector) filesPresent() bool {
	return k.socket.FilesPresent() && !slices.ContainsFunc(k.matches, func(m socketMatch) bool { return !m.socket.FilesPresent() })
}

// Copy returns what Build would for the same configuration under other names, or nil if only Build can tell. The sockets are
// those of transport_socket, and then of each of transport_socket_matches. Call it where Build was called, or on a version
// that never serves.
func (v *Version) Copy(name, altStatName, serviceName string, sockets []tlsconf.Own) *Version {
	if !v.canCopy() || !v.connector.filesPresent() {
		return nil
	}
	both := new(struct { // one object, since they point to each other anyway
		version Version
		set     balanced
	})
	c, set := &both.version, &both.set
	*c = Version{
		name: name, statName: cmp.Or(altStatName, name),
		manager: v.manager, policy: v.policy, limits: v.limits, connector: v.connector, http: v.http,
		cutOnFail: v.cutOnFail, wantsSuccesses: v.wantsSuccesses, ordinary: true,
	}
	k := &c.connector
	k.socket, k.matches = k.socket.With(sockets[0]), slices.Clone(k.matches)
	for i := range k.matches {
		k.matches[i].socket = k.matches[i].socket.With(sockets[1+i])
	}
	b := v.balanced()
	*set = balanced{
		Version: c, balancer: lb.New[*Host](c.policy, c.manager.zones), removeAtOnce: b.removeAtOnce, subscribed: true, serviceName: serviceName,
	}
	if b.ejections != nil {
		set.ejections = &ejections{config: b.ejections.config}
	}
	c.hosts = set
	return c
}
