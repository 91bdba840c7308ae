package lds

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// buildClosed returns a closed version of a listener that is too large to decode. The report holds that lack.
func (m *Manager) buildClosed(name string, wire []byte, r config.Report) *listener {
	b := &builder{manager: m, name: name, log: m.env.Log.With("listener", name)}
	l := &listener{name: name}
	cfg := new(listenerv3.Listener)
	if wire = outline(wire); r.Fork().CheckSize(message, wire) {
		r.Fail("", proto.Unmarshal(wire, cfg))
	}
	l.front = b.buildFront(cfg, nil, r)
	_, l.closed = r.Contain("the whole listener")
	l.valid, l.lacks = r.Valid(), r.Closed()
	return l
}

// outline keeps those fields of an encoded listener that say where and how it listens.
func outline(wire []byte) (kept []byte) {
	fields := message.Fields()
	for len(wire) > 0 {
		number, _, size := protowire.ConsumeField(wire)
		if size < 0 {
			return append(kept, wire...) // for the decoder to refuse
		}
		if fd := fields.ByNumber(number); fd != nil {
			switch fd.Name() {
			case "address", "additional_addresses", "bind_to_port", "deprecated_v1", "enable_reuse_port", "reuse_port",
				"freebind", "transparent", "socket_options", "internal_listener":
				kept = append(kept, wire[:size]...)
			case "api_listener":
				kept = protowire.AppendBytes(protowire.AppendTag(kept, number, protowire.BytesType), nil)
			}
		}
		wire = wire[size:]
	}
	return kept
}
