package lds

import (
	"context"
	"slices"
	"strconv"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// defaultHandshakeTimeout applies where Envoy has no limit, because no filter can time a client out before the handshake.
const defaultHandshakeTimeout = time.Minute

// chain is a built filter chain. An update that leaves it unchanged passes it on to the next version, with its connections.
type chain struct {
	part
	name, match      string
	port             uint16              // its destination_port, or 0
	tls              *tlsconf.Downstream // nil for plaintext
	handshakeTimeout time.Duration       // 0 for none
	serve            Filter
	explainers       []namedExplainer

	closed bool     // it holds a lack, and serves nobody
	lacks  []string // the parts inside it that are closed, sorted

	unfollow func() // set while it drains; it belongs to the loop
}

func (c *chain) describe() string {
	if c.name == "" {
		return "a filter chain"
	}
	return "filter chain " + strconv.Quote(c.name)
}

// buildChain calls the factories of a chain's filters. The report stands at the chain.
func (b *builder) buildChain(match string, cfg *listenerv3.FilterChain, wire []byte, whole config.Report) *chain {
	m, r := b.manager, whole.Fork()
	c := &chain{
		part: part{scope: newScope(m.ctx, m.config.DrainTime), wire: wire}, serve: func(context.Context, *Conn) {},
		name: cfg.GetName(), match: match, port: uint16(cfg.GetFilterChainMatch().GetDestinationPort().GetValue()),
		handshakeTimeout: r.Duration("transport_socket_connect_timeout", cfg.GetTransportSocketConnectTimeout(), defaultHandshakeTimeout),
		tls:              tlsconf.NewDownstream(cfg.GetTransportSocket(), r.At("transport_socket")),
	}
	if holders := c.tls.Secrets(); len(holders) > 0 {
		c.needs.secrets = append(c.needs.secrets, m.secrets.Resolve(holders, r.At("transport_socket")))
	}
	c.guards = append(transportGuards(cfg.GetTransportSocket().GetTypedConfig(), r.Fork()), b.front.guards...)
	b.buildFilters(c, cfg.GetFilters(), r)
	if r.Valid() && (r.Err() != nil || r.Ignored() != nil) {
		c.needs.unused = m.secrets.Mentioned(wire, c.needs.secrets...)
	}

	c.lacks = causes(r.Closed())
	slices.Sort(c.guards)
	c.findings.keep(r, whole)
	_, c.closed = whole.Contain(c.describe())
	return c
}

// causes lists why the parts are closed, sorted.
func causes(parts []config.Closed) (list []string) {
	for _, part := range parts {
		list = append(list, part.Cause.Error())
	}
	slices.Sort(list)
	return list
}

func (b *builder) buildFilters(c *chain, filters []*listenerv3.Filter, r config.Report) {
	link := &c.serve // where the next filter goes; nil after a terminal one
	for i, f := range filters {
		at := r.Index("filters", i)
		factory, typed, field := b.manager.factories[config.TypeName(f.GetTypedConfig())], f.GetTypedConfig(), "typed_config"
		if b.api {
			at, field = r, "api_listener"
		}
		if f.GetConfigDiscovery() != nil {
			factory, typed, field = b.manager.discovered(f, i == len(filters)-1), new(anypb.Any), "config_discovery"
		}
		if factory == nil || at.Skipped(f.GetName()) {
			at.Skip(f.GetName(), f.GetTypedConfig(), false)
			continue
		}
		if link == nil {
			at.Invalid("", "%s would never run, because it follows a terminal filter", f.GetName())
		}
		unbuilt := b.unbuilt
		fc, filter := b.callFactory(&c.part, networkFilter, factory, typed, at.At(field))
		if b.unbuilt > unbuilt && !b.serves(c.match, f) { // nothing says what it would have denied
			c.guards = append(c.guards, "filter "+f.GetName()+", which was not built")
		}
		next := new(Filter) // there is no telling whether a rejected filter is terminal
		if fc != nil {
			next = fc.next
			c.explainers = append(c.explainers, namedExplainer{f.GetName(), fc.explain})
		}
		switch {
		case fc == nil:
		case next != nil && i == len(filters)-1:
			at.Invalid("", "%s is not a terminal filter, and so cannot be the last", f.GetName())
		case next != nil:
			*next = func(context.Context, *Conn) {} // in case all that follow are skipped
		}
		if link != nil {
			*link = filter
		}
		link = next
	}
}
