package lds

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	httpinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/http_inspector/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/lds/internal/inspect"
)

const (
	maxClientHello = 16 << 10
	maxRequestLine = 32 << 10
)

var errNotTLS = errors.New("the client sent no valid ClientHello")

// inspector is a listener filter. An error closes the connection.
type inspector struct {
	run         func(*arrival) error
	disabled    func(port uint16) bool
	restoresDst bool
}

func never(uint16) bool { return false }

func (b *builder) inspectors(cfg *listenerv3.Listener, r Report) (list []inspector) {
	transparent := cfg.GetTransparent().GetValue()
	originalDst := func(a *arrival) error { a.restoreDestination(transparent); return nil }
	if cfg.GetUseOriginalDst().GetValue() {
		list = append(list, inspector{run: originalDst, disabled: never, restoresDst: true})
	}
	for i, f := range cfg.GetListenerFilters() {
		at := r.Index("listener_filters", i)
		// Older configurations name these filters and give them no type.
		is := func(name string, m proto.Message) bool {
			typ := config.TypeName(f.GetTypedConfig())
			if at.Skipped(f.GetName()) || typ != proto.MessageName(m) && (typ != "" || f.GetName() != "envoy.filters.listener."+name) {
				return false
			}
			at.At("typed_config").Unpack(f.GetTypedConfig(), m)
			return true
		}
		in := inspector{disabled: predicate(f.GetFilterDisabled())}
		factory := b.manager.factories[config.TypeName(f.GetTypedConfig())]
		switch tls := new(tlsinspectorv3.TlsInspector); {
		case is("tls_inspector", tls):
			limit := cmp.Or(int(tls.GetMaxClientHelloSize().GetValue()), maxClientHello)
			strict := tls.GetCloseConnectionOnClientHelloParsingErrors()
			in.run = func(a *arrival) error { return a.inspectTLS(limit, strict) }
		case is("http_inspector", new(httpinspectorv3.HttpInspector)):
			in.run = (*arrival).inspectHTTP
		case is("original_dst", new(originaldstv3.OriginalDst)):
			in.run, in.restoresDst = originalDst, true
		case factory != nil && !at.Skipped(f.GetName()):
			fc, _ := b.callFactory(&b.front.part, listenerFilter, factory, f.GetTypedConfig(), at.At("typed_config"))
			if fc == nil {
				continue
			}
			inspect := fc.inspector
			in.run, in.restoresDst = func(a *arrival) error { return a.inspectWith(inspect) }, true
		default:
			at.Skip(f.GetName(), f.GetTypedConfig(), f.GetFilterDisabled().GetAnyMatch())
			continue
		}
		list = append(list, in)
	}
	return list
}

func predicate(p *listenerv3.ListenerFilterChainMatchPredicate) func(port uint16) bool {
	var parts []func(uint16) bool
	for _, rule := range cmp.Or(p.GetOrMatch(), p.GetAndMatch()).GetRules() {
		parts = append(parts, predicate(rule))
	}
	some := func(port uint16, want bool) bool {
		return slices.ContainsFunc(parts, func(part func(uint16) bool) bool { return part(port) == want })
	}
	switch {
	case p.GetOrMatch() != nil:
		return func(port uint16) bool { return some(port, true) }
	case p.GetAndMatch() != nil:
		return func(port uint16) bool { return !some(port, false) }
	case p.GetNotMatch() != nil:
		inner := predicate(p.GetNotMatch())
		return func(port uint16) bool { return !inner(port) }
	case p.GetDestinationPortRange() != nil:
		start, end := p.GetDestinationPortRange().GetStart(), p.GetDestinationPortRange().GetEnd()
		return func(port uint16) bool { return start <= int32(port) && int32(port) < end }
	case p.GetAnyMatch():
		return func(uint16) bool { return true }
	}
	return never
}

// inspectWith runs an embedder's listener filter, and takes over what it has found.
func (a *arrival) inspectWith(inspect Inspector) error {
	conn := a.conn
	conn.ServerName, conn.Protocols = a.ServerName, a.Protocols
	_, err := guard.Call(func() (struct{}, error) { return struct{}{}, inspect(conn) })
	logPanic(a.front.log, "a listener filter panicked, and its connection is closed", err)
	a.ServerName, a.Protocols = strings.ToLower(conn.ServerName), conn.Protocols
	a.Source, a.Destination = cmp.Or(conn.Source, a.Source), cmp.Or(conn.OriginalDst, a.Destination)
	return err
}

func (a *arrival) restoreDestination(transparent bool) {
	var dst netip.AddrPort
	switch conn := a.raw.(type) {
	case interface{ OriginalDst() netip.AddrPort }:
		dst = conn.OriginalDst()
	case *net.TCPConn:
		dst = listen.OriginalDst(conn)
	}
	// A connection that was not redirected reports the listener itself, and a proxy that dialled that would loop. With
	// TPROXY, though, the local address is the original one.
	local := listen.IPOf(a.raw.LocalAddr())
	if transparent {
		dst = cmp.Or(dst, local)
	} else if dst == local {
		return
	}
	if dst.IsValid() {
		a.conn.OriginalDst, a.Destination = dst, dst
	}
}

func (a *arrival) inspectTLS(limit int, strict bool) error {
	var hello inspect.Hello
	err := a.conn.Peek(limit, func(data []byte) (decided bool) {
		hello, decided = inspect.TLS(data)
		return decided
	})
	switch {
	case err != nil:
	case hello.TLS:
		a.Transport, a.ServerName, a.Protocols = "tls", hello.ServerName, hello.Protocols
	case strict:
		err = errNotTLS
	}
	return err
}

func (a *arrival) inspectHTTP() error {
	if a.Transport != plaintext {
		return nil
	}
	var protocol string
	err := a.conn.Peek(maxRequestLine, func(data []byte) (decided bool) {
		protocol, decided = inspect.HTTP(data)
		return decided
	})
	if protocol != "" {
		a.Protocols = []string{protocol}
	}
	return err
}
