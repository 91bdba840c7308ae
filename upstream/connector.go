package upstream

import (
	"net"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
)

// connector is how a cluster connects to its hosts.
type connector struct {
	timeout   time.Duration
	keepalive *net.KeepAliveConfig // nil for none
	sources   *sourceAddresses     // nil to let the system choose
	socket    *tlsconf.Upstream    // nil for plaintext
	matches   []socketMatch
	rare      *rareSettings // nil if none is set
}

// rareSettings is what few clusters have.
type rareSettings struct {
	eyeballs   eyeballs
	preconnect *preconnect
	hosts      hostOptions
}

func parseRareSettings(c *clusterv3.Cluster, r config.Report) *rareSettings {
	order := c.GetUpstreamConnectionOptions().GetHappyEyeballsConfig()
	s := rareSettings{eyeballs: eyeballs{order.GetFirstAddressFamilyVersion(), order.GetFirstAddressFamilyCount().GetValue()}}
	if policy := c.GetPreconnectPolicy(); policy != nil {
		s.preconnect = parsePreconnect(policy, r.At("preconnect_policy"))
	}
	if options, ok := c.GetTypedExtensionProtocolOptions()[hostOptionsType]; ok {
		s.hosts = parseHostOptions(options, r.At("typed_extension_protocol_options["+hostOptionsType+"]"))
	}
	if s == (rareSettings{}) {
		return nil
	}
	return new(s)
}

func (k *connector) settings() rareSettings {
	if k.rare == nil {
		return rareSettings{}
	}
	return *k.rare
}

// capsRequests reports whether each host has a max_requests.
func (k *connector) capsRequests() bool { return k.rare != nil && k.rare.hosts.maxRequests > 0 }

// socketMatch is one of transport_socket_matches.
type socketMatch struct {
	labels *[]assignment.Label // shared between clusters
	socket *tlsconf.Upstream
}

func (m *Manager) parseConnector(c *clusterv3.Cluster, r config.Report) connector {
	k := connector{
		timeout:   r.Duration("connect_timeout", c.GetConnectTimeout(), 5*time.Second),
		keepalive: tcp.KeepAlive(c.GetUpstreamConnectionOptions().GetTcpKeepalive()),
		sources:   m.options.sources,
		socket:    m.sockets.Upstream(c.GetTransportSocket(), r.At("transport_socket")),
		rare:      parseRareSettings(c, r),
	}
	if bind := c.GetUpstreamBindConfig(); bind != nil {
		k.sources = parseBind(bind, r.At("upstream_bind_config"))
	}
	k.matches = make([]socketMatch, len(c.GetTransportSocketMatches()))
	for i, match := range c.GetTransportSocketMatches() {
		at := r.Index("transport_socket_matches", i).At("transport_socket")
		if match.GetTransportSocket() == nil { // it must not mean plaintext by accident
			at.Invalid("", "is required")
		}
		labels := m.labels.Share(new(assignment.LabelsOf(match.GetMatch())), func(a, b *[]assignment.Label) bool { return slices.Equal(*a, *b) })
		k.matches[i] = socketMatch{labels, m.sockets.Upstream(match.GetTransportSocket(), at)}
	}
	return k
}

// socketFor returns the transport socket of the first match for an endpoint's metadata, or else for its locality's.
func (k *connector) socketFor(endpoint, locality assignment.Metadata) *tlsconf.Upstream {
	for _, metadata := range [...]assignment.Metadata{endpoint, locality} {
		for _, m := range k.matches {
			if metadata.Matches(assignment.TransportSocketNamespace, *m.labels) {
				return m.socket
			}
		}
	}
	return k.socket
}

func (k *connector) secrets() []*secret.Holder {
	holders := k.socket.Secrets()
	for _, m := range k.matches {
		if own := m.socket.Secrets(); len(holders) == 0 {
			holders = own
		} else {
			holders = append(holders, own...)
		}
	}
	return holders
}
