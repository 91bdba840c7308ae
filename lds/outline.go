package lds

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoeq"
)

// outlineFields say where and how a listener listens. Those that can be large are last.
var outlineFields = []protoreflect.Name{
	"address", "bind_to_port", "deprecated_v1", "enable_reuse_port", "reuse_port", "freebind", "transparent", "internal_listener",
	"additional_addresses", "socket_options",
}

// buildClosed returns a closed version of a listener that is too large to decode. The report holds that lack.
func (m *Manager) buildClosed(name string, wire []byte, r config.Report) *listener {
	b := &builder{manager: m, name: name, log: m.env.Log.With("listener", name)}
	l := &listener{name: name}
	l.front = b.buildFront(outline(wire, r), nil, r)
	_, l.closed = r.Contain("the whole listener")
	l.valid, l.lacks = r.Valid(), r.Closed()
	return l
}

// outline decodes as many of a listener's outlineFields as is safe.
func outline(wire []byte, r config.Report) *listenerv3.Listener {
	cfg := new(listenerv3.Listener)
	for last := range slices.Backward(outlineFields) {
		if kept := protoeq.Only(message, wire, outlineFields[:last+1]...); r.Fork().CheckSize(message, kept) {
			r.Fail("", proto.Unmarshal(kept, cfg))
			break
		}
	}
	if protoeq.Only(message, wire, "api_listener") != nil {
		cfg.ApiListener = new(listenerv3.ApiListener)
	}
	return cfg
}
