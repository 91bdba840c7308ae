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
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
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
	name        string
	dry         dryInspector // nil if it has no dry run
}

func never(uint16) bool { return false }

func (b *builder) inspectors(cfg *listenerv3.Listener, r Report) (list []inspector) {
	transparent := cfg.GetTransparent().GetValue()
	if cfg.GetUseOriginalDst().GetValue() {
		list = append(list, inspector{run: originalDst(transparent), disabled: never, restoresDst: true, name: "use_original_dst", dry: dryOriginalDst})
	}
	for i, f := range cfg.GetListenerFilters() {
		at, in := r.Index("listener_filters", i), inspector{}
		switch factory := b.manager.factories[config.TypeName(f.GetTypedConfig())]; {
		case at.Skipped(f.GetName()):
		case f.GetConfigDiscovery() != nil:
			in = b.discoveredInspector(f, transparent, at.At("config_discovery"))
			if in.run == nil {
				continue
			}
		default:
			in = builtInInspector(f.GetName(), f.GetTypedConfig(), transparent, at.At("typed_config"))
			if in.run != nil || factory == nil {
				break
			}
			fc, _ := b.callFactory(&b.front.part, listenerFilter, factory, f.GetTypedConfig(), at.At("typed_config"))
			if fc == nil {
				continue
			}
			in = fc.inspector.adapt()
		}
		if in.run == nil {
			at.Skip(f.GetName(), f.GetTypedConfig(), f.GetFilterDisabled().GetAnyMatch())
			continue
		}
		in.name, in.disabled = f.GetName(), predicate(f.GetFilterDisabled())
		list = append(list, in)
	}
	return list
}

// builtInInspector returns the zero value for a filter that is none of this package's. The report stands at its configuration.
func builtInInspector(name string, typed *anypb.Any, transparent bool, r Report) inspector {
	// Older configurations name these filters and give them no type.
	is := func(short string, m proto.Message) bool {
		typ := config.TypeName(typed)
		if typ != proto.MessageName(m) && (typ != "" || name != "envoy.filters.listener."+short) {
			return false
		}
		r.Unpack(typed, m)
		return true
	}
	switch tls := new(tlsinspectorv3.TlsInspector); {
	case is("tls_inspector", tls):
		limit := cmp.Or(int(tls.GetMaxClientHelloSize().GetValue()), maxClientHello)
		strict := tls.GetCloseConnectionOnClientHelloParsingErrors()
		return inspector{run: func(a *arrival) error { return a.inspectTLS(limit, strict) }, dry: dryTLS(strict)}
	case is("http_inspector", new(httpinspectorv3.HttpInspector)):
		return inspector{run: (*arrival).inspectHTTP, dry: dryHTTP}
	case is("original_dst", new(originaldstv3.OriginalDst)):
		return inspector{run: originalDst(transparent), restoresDst: true, dry: dryOriginalDst}
	}
	return inspector{}
}

func originalDst(transparent bool) func(*arrival) error {
	return func(a *arrival) error { a.restoreDestination(transparent); return nil }
}

func (inspect Inspector) adapt() inspector {
	return inspector{run: func(a *arrival) error { return a.inspectWith(inspect) }, restoresDst: true}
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
