package upstream

import (
	"context"
	"fmt"
	"net"
	"runtime"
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
}

// socketMatch is one of transport_socket_matches.
type socketMatch struct {
	labels *[]assignment.Label // shared between clusters
	socket *tlsconf.Upstream
}

func (m *Manager) parseConnector(c *clusterv3.Cluster, r config.Report) connector {
	k := connector{
		timeout:   r.Duration("connect_timeout", c.GetConnectTimeout(), 5*time.Second),
		keepalive: tcp.KeepAlive(c.GetUpstreamConnectionOptions().GetTcpKeepalive()),
		sources:   m.sources,
		socket:    m.sockets.Upstream(c.GetTransportSocket(), r.At("transport_socket")),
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
	holders := slices.Clip(k.socket.Secrets())
	for _, m := range k.matches {
		for _, h := range m.socket.Secrets() {
			if !slices.Contains(holders, h) {
				holders = append(holders, h)
			}
		}
	}
	return holders
}

// route is how a host is reached at one moment.
type route struct {
	version  *Version
	endpoint *assignment.Endpoint
	group    *assignment.Group
}

// route never mixes one version's socket matches with another's metadata, which could select plaintext where both have TLS.
func (h *Host) route() route {
	for {
		r := route{h.version.Load(), h.endpoint.Load(), h.group.Load()}
		if r.version != nil && r.version == h.version.Load() {
			return r
		}
		runtime.Gosched()
	}
}

// moveTo makes the host one of v's. Call it on the loop, or before anything else can see the host.
func (h *Host) moveTo(v *Version, e *assignment.Endpoint, g *assignment.Group) {
	h.version.Store(nil)
	h.endpoint.Store(e)
	h.group.Store(g)
	h.version.Store(v)
}

func (r route) socket() *tlsconf.Upstream {
	return r.version.connector.socketFor(r.endpoint.Metadata, r.group.Metadata)
}

// open makes a connection for traffic. It counts nothing.
func (h *Host) open(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
	r := h.route()
	peer.Hostname = r.endpoint.Hostname()
	return r.version.connect(ctx, r.endpoint.Address, r.socket(), peer)
}

// connect dials and shakes hands, within connect_timeout.
func (v *Version) connect(ctx context.Context, to assignment.Address, socket *tlsconf.Upstream, peer tlsconf.Peer) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, v.connector.timeout)
	defer cancel()
	defer context.AfterFunc(v.manager.ctx, cancel)()

	c, err := v.dial(ctx, to)
	if err == nil {
		c, err = socket.Handshake(ctx, c, peer)
	}
	if err != nil && ctx.Err() != nil && !isTimeout(err) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return c, err
}
