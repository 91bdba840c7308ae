package lds

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// defaultHandshakeTimeout applies where Envoy has no limit, because no filter can time a client out before the handshake.
const defaultHandshakeTimeout = time.Minute

// chain is a built filter chain. An update that leaves it unchanged passes it on to the next version, with its connections.
type chain struct {
	*scope
	name, match      string
	port             uint16 // its destination_port, or 0
	wire             []byte
	findings         findings
	tls              *tlsconf.Downstream // nil for plaintext
	handshakeTimeout time.Duration       // 0 for none
	serve            Filter
	needs            needs

	closed bool     // it holds a lack, and serves nobody
	lacks  []string // the parts inside it that are closed, sorted
	guards []string // what may deny a client, sorted

	unfollow func() // set while it drains; it belongs to the loop
}

func (c *chain) describe() string {
	if c.name == "" {
		return "a filter chain"
	}
	return "filter chain " + strconv.Quote(c.name)
}

// buildChain calls the factories of a chain's filters. The report stands at the chain.
func (b *builder) buildChain(cfg *listenerv3.FilterChain, wire []byte, whole config.Report) *chain {
	m, r := b.manager, whole.Fork()
	c := &chain{
		scope: newScope(m.ctx, m.config.DrainTime), wire: wire, serve: func(context.Context, *Conn) {},
		name: cfg.GetName(), port: uint16(cfg.GetFilterChainMatch().GetDestinationPort().GetValue()),
		handshakeTimeout: r.Duration("transport_socket_connect_timeout", cfg.GetTransportSocketConnectTimeout(), defaultHandshakeTimeout),
		tls:              tlsconf.NewDownstream(cfg.GetTransportSocket(), r.At("transport_socket")),
	}
	if holders := c.tls.Secrets(); len(holders) > 0 {
		c.needs.secrets = append(c.needs.secrets, m.secrets.Resolve(holders, r.At("transport_socket")))
	}
	c.guards = transportGuards(cfg.GetTransportSocket().GetTypedConfig(), r.Fork())
	b.buildFilters(c, cfg.GetFilters(), r)

	for _, part := range r.Closed() {
		c.lacks = append(c.lacks, part.Cause.Error())
	}
	slices.Sort(c.lacks)
	slices.Sort(c.guards)
	c.findings.keep(r, whole)
	_, c.closed = whole.Contain(c.describe())
	return c
}

// transportGuards lists the ways in which a transport socket may deny a client.
func transportGuards(socket *anypb.Any, quiet config.Report) (guards []string) {
	cfg := new(tlsv3.DownstreamTlsContext)
	if config.TypeName(socket) != proto.MessageName(cfg) || quiet.Unwrap(socket).UnmarshalTo(cfg) != nil {
		return nil
	}
	guards = append(guards, "TLS")
	if cfg.GetCommonTlsContext().GetValidationContextType() != nil {
		guards = append(guards, "a check of client certificates")
	}
	if cfg.GetRequireClientCertificate().GetValue() {
		guards = append(guards, "a demand for client certificates")
	}
	return guards
}

func (b *builder) buildFilters(c *chain, filters []*listenerv3.Filter, r config.Report) {
	link := &c.serve // where the next filter goes; nil after a terminal one
	for i, f := range filters {
		at := r.Index("filters", i)
		factory := b.manager.factories[config.TypeName(f.GetTypedConfig())]
		if factory == nil || at.Skipped(f.GetName()) {
			at.Skip(f.GetName(), f.GetTypedConfig(), false)
			continue
		}
		if link == nil {
			at.Invalid("", "%s would never run, because it follows a terminal filter", f.GetName())
		}
		filter, next := b.buildFilter(c, factory, f.GetTypedConfig(), at.At("typed_config"))
		switch {
		case filter == nil: // rejected, so there is no telling whether it is terminal
			next = new(Filter)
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

// buildFilter returns a filter, or nil if it is rejected. Unless it is terminal, it calls whatever is put in next.
func (b *builder) buildFilter(c *chain, factory Factory, cfg *anypb.Any, r config.Report) (filter Filter, next *Filter) {
	if b.stalled {
		return nil, nil
	}
	// The factory gets a report and lists of its own, since it may be abandoned and run on.
	m := b.manager
	fc := &FilterContext{
		Report: r.Fork(), Logger: b.log, Listener: b.name,
		Validating: m.config.Validating, manager: m, scope: c.scope,
	}
	filter, err := guard.Timed(func() (Filter, error) {
		if cfg := fc.Report.Unwrap(cfg); cfg != nil {
			return factory(fc, cfg)
		}
		return nil, nil
	}, func(Filter) { fc.close() })
	r.Fail("", err)
	if errors.Is(err, guard.ErrSlow) {
		b.stalled = true
		return nil, nil
	}
	logPanic(b.log, "a filter's factory panicked", err)
	c.onEnd(fc.close)
	c.needs.add(fc.needs)
	for _, name := range fc.guards {
		c.guards = append(c.guards, "filter "+name)
	}
	r.Merge(fc.Report)
	if err != nil || !fc.Report.Usable() {
		return nil, nil
	}
	if filter == nil {
		r.Invalid("", "the factory returned no filter")
	}
	return filter, fc.next
}

// close runs the filter's hooks, last first, away from the control goroutine.
func (fc *FilterContext) close() {
	run := func(context.Context) {
		for _, f := range slices.Backward(fc.closers) {
			protect(fc.Logger, "a filter panicked while closing", f)
		}
	}
	if len(fc.closers) > 0 && !fc.manager.env.Loop.Go(run) {
		run(context.Background())
	}
}
