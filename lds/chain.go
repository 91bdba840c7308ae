package lds

import (
	"context"
	"errors"
	"slices"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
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
	wire             []byte
	tls              *tlsconf.Downstream // nil for plaintext
	handshakeTimeout time.Duration       // 0 for none
	serve            Filter
	needs            needs
}

// buildChain calls the factories of a chain's filters. The report stands at the chain.
func (b *builder) buildChain(cfg *listenerv3.FilterChain, wire []byte, r config.Report) *chain {
	m := b.manager
	c := &chain{scope: newScope(m.ctx, m.config.DrainTime), wire: wire, serve: func(context.Context, *Conn) {}}
	c.handshakeTimeout = timeout(cfg.GetTransportSocketConnectTimeout(), defaultHandshakeTimeout, r.At("transport_socket_connect_timeout"))
	c.tls = tlsconf.NewDownstream(cfg.GetTransportSocket(), r.At("transport_socket"))
	if holders := c.tls.Secrets(); len(holders) > 0 {
		c.needs.secrets = append(c.needs.secrets, m.secrets.Resolve(holders, r.At("transport_socket")))
	}

	link := &c.serve // where the next filter goes; nil after a terminal one
	for i, f := range cfg.GetFilters() {
		at := r.Index("filters", i)
		factory := m.factories[config.TypeName(f.GetTypedConfig())]
		if factory == nil {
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
		case next != nil && i == len(cfg.GetFilters())-1:
			at.Invalid("", "%s is not a terminal filter, and so cannot be the last", f.GetName())
		case next != nil:
			*next = func(context.Context, *Conn) {} // in case all that follow are skipped
		}
		if link != nil {
			*link = filter
		}
		link = next
	}
	return c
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
	r.Merge(fc.Report)
	if err != nil || fc.Report.Err() != nil {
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
