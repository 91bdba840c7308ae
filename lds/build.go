package lds

import (
	"bytes"
	"cmp"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/internal/proto/protoeq"
	"github.com/hearth/hearth/lds/internal/chainmatch"
	"github.com/hearth/hearth/lds/internal/rds"
)

const (
	defaultInspectTimeout = 15 * time.Second
	maxAddresses          = 1024
)

// listener is one version of a listener. It owns its front and its chains from being built until it is discarded or
// retired.
type listener struct {
	name     string
	front    *front
	chains   []*chain // by their place in filter_chains, then the default chain
	table    chainmatch.Table
	fallback *chain            // the default chain, or nil
	byMatch  map[string]*chain // for the next version to find its unchanged chains

	// The rest belongs to the loop.
	admitted bool
	sockets  []*socket // one for each address; none if it does not bind, or has been stopped
	routes   []rds.Use
	heirs    []*gate                  // of other names that wait for its addresses
	version  *warm.Version[*listener] // set once it is active
}

// front is all of a listener but its filter chains. Versions that differ only in their chains share one, and so the
// connections that are still being inspected pass from one to the next.
type front struct {
	*scope
	wire    []byte
	current atomic.Pointer[listener] // the last version that was active with this front
	log     *slog.Logger

	statName string
	stats    *listenerStats

	addresses []address
	binds     bool
	inbound   bool
	// ignoresHealth keeps the drain signal from a failing health check.
	ignoresHealth bool

	inspectors        []inspector
	inspectTimeout    time.Duration // 0 for none
	continueOnTimeout bool
	handsOff          bool // use_original_dst
}

type address struct {
	listen.Spec
	keepAlive *net.KeepAliveConfig // nil leaves Go's default
}

// builder builds one version of a listener, off the loop.
type builder struct {
	manager *Manager
	name    string
	log     *slog.Logger
	stalled bool // a factory was abandoned, so the rest are not called
}

// build returns nil if the resource is too malformed to look at.
func (m *Manager) build(name string, wire []byte, r config.Report) *listener {
	cfg := new(listenerv3.Listener)
	if !r.Decode(wire, cfg) {
		return nil
	}
	b := &builder{manager: m, name: name, log: m.env.Log.With("listener", name)}
	chains, fallback := cfg.GetFilterChains(), cfg.GetDefaultFilterChain()
	if len(chains) == 0 && fallback == nil {
		r.Invalid("filter_chains", "a listener needs a filter chain")
	}
	cfg.FilterChains, cfg.DefaultFilterChain = nil, nil

	l := &listener{name: name, byMatch: map[string]*chain{}}
	var reusable map[string]*chain
	frontWire := encode(cfg, r)
	if old := m.serving.named(name); old != nil && same(cfg, old.front.wire, frontWire) && old.front.own() {
		l.front, reusable = old.front, old.byMatch
	} else {
		l.front = b.buildFront(cfg, frontWire, r)
	}
	add := func(key string, cfg *listenerv3.FilterChain, r config.Report) *chain {
		c, wire := reusable[key], encode(cfg, r)
		if c == nil || !same(cfg, c.wire, wire) || !c.own() {
			c = b.buildChain(cfg, wire, r)
			_, release := m.listenerStats.acquire(l.front.statName) // its connections are counted after the front has ended
			c.onEnd(release)
		}
		l.chains, l.byMatch[key] = append(l.chains, c), c
		return c
	}
	for i, cfg := range chains {
		at := r.Index("filter_chains", i)
		l.table.Add(i, cfg.GetFilterChainMatch(), at.At("filter_chain_match"))
		add("match "+string(encode(cfg.GetFilterChainMatch(), at)), cfg, at)
	}
	if fallback != nil {
		if proto.Size(fallback.GetFilterChainMatch()) > 0 {
			r.Ignore("default_filter_chain.filter_chain_match", "the match of a default filter chain")
		}
		l.fallback = add("default", fallback, r.At("default_filter_chain"))
	}
	return l
}

func encode(m proto.Message, r config.Report) []byte {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	r.Fail("", err)
	return wire
}

// same compares two encodings of m's type by meaning.
func same(m protoreflect.ProtoMessage, a, b []byte) bool {
	return bytes.Equal(a, b) || protoeq.Equal(m.ProtoReflect().Descriptor(), a, b)
}

func (b *builder) buildFront(cfg *listenerv3.Listener, wire []byte, r config.Report) *front {
	m := b.manager
	bind := cmp.Or(cfg.GetBindToPort(), cfg.GetDeprecatedV1().GetBindToPort())
	f := &front{
		scope: newScope(m.ctx, m.config.DrainTime), wire: wire, log: b.log,
		addresses:         addresses(cfg, r),
		binds:             bind == nil || bind.GetValue(),
		inbound:           cfg.GetTrafficDirection() == corev3.TrafficDirection_INBOUND,
		ignoresHealth:     cfg.GetDrainType() == listenerv3.Listener_MODIFY_ONLY,
		inspectors:        inspectors(cfg, r),
		inspectTimeout:    timeout(cfg.GetListenerFiltersTimeout(), defaultInspectTimeout, r.At("listener_filters_timeout")),
		continueOnTimeout: cfg.GetContinueOnListenerFiltersTimeout(),
		handsOff:          cfg.GetUseOriginalDst().GetValue(),
	}
	var release func()
	f.statName = cmp.Or(cfg.GetStatPrefix(), strings.ReplaceAll(f.addresses[0].String(), ":", "_"))
	f.stats, release = m.listenerStats.acquire(f.statName)
	f.onEnd(release)
	return f
}

func addresses(cfg *listenerv3.Listener, r config.Report) []address {
	parse := func(a *corev3.Address, keep *corev3.TcpKeepalive, r config.Report) address {
		spec := listen.Parse(a, r.At("address"))
		spec.Freebind, spec.Transparent = cfg.GetFreebind().GetValue(), cfg.GetTransparent().GetValue()
		return address{spec, keepAlive(keep)}
	}
	if cfg.GetListenerSpecifier() != nil { // an internal listener, which has no address and is rejected already
		return []address{{}}
	}
	list := []address{parse(cfg.GetAddress(), cfg.GetTcpKeepalive(), r)}
	list[0].AddOptions(cfg.GetSocketOptions(), r)
	if len(cfg.GetAdditionalAddresses()) >= maxAddresses {
		r.Invalid("additional_addresses", "a listener can have at most %d addresses", maxAddresses)
		return list
	}
	for i, extra := range cfg.GetAdditionalAddresses() {
		at := r.Index("additional_addresses", i)
		a := parse(extra.GetAddress(), cmp.Or(extra.GetTcpKeepalive(), cfg.GetTcpKeepalive()), at)
		if own := extra.GetSocketOptions(); own != nil {
			a.AddOptions(own.GetSocketOptions(), at.At("socket_options"))
		} else {
			a.AddOptions(cfg.GetSocketOptions(), config.NewReport()) // judged with the first address
		}
		for _, earlier := range list {
			if earlier.Address == a.Address && !a.Ephemeral() {
				at.Invalid("address", "%s is listed twice", a)
				break
			}
		}
		list = append(list, a)
	}
	return list
}

func keepAlive(cfg *corev3.TcpKeepalive) *net.KeepAliveConfig {
	if cfg == nil {
		return nil
	}
	k := &net.KeepAliveConfig{Enable: true}
	value := func(v *wrapperspb.UInt32Value) int {
		if v == nil {
			return -1 // left as it is
		}
		k.Enable = k.Enable && v.GetValue() > 0
		return int(v.GetValue())
	}
	k.Idle = time.Duration(value(cfg.GetKeepaliveTime())) * time.Second
	k.Interval = time.Duration(value(cfg.GetKeepaliveInterval())) * time.Second
	k.Count = value(cfg.GetKeepaliveProbes())
	return k
}

// timeout reads a duration, at which r stands.
func timeout(d *durationpb.Duration, unset time.Duration, r config.Report) time.Duration {
	if d == nil {
		return unset
	}
	if d.AsDuration() < 0 {
		r.Invalid("", "a timeout cannot be negative")
	}
	return d.AsDuration()
}
