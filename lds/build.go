package lds

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoeq"
)

const (
	defaultInspectTimeout = 15 * time.Second
	defaultBufferLimit    = 1 << 20
	maxAddresses          = 1024
)

// builder builds one version of a listener, off the loop.
type builder struct {
	manager  *Manager
	name     string
	log      *slog.Logger
	front    *front            // set before any factory is called
	reusable map[string]*chain // those of the serving version, if its front is taken over
	serving  *listener         // nil if there is none
	api      bool              // the one chain stands for api_listener
	unbuilt  int               // how many factories have given no answer, or were not called
	stalled  bool              // a factory was abandoned, so the rest are not called
}

// build always returns a version. Of a malformed resource that has only the addresses, as far as they can be read.
func (m *Manager) build(name string, wire []byte, r config.Report) *listener {
	r = r.With(Fields)
	b := &builder{manager: m, name: name, log: m.env.Log.With("listener", name)}
	l := &listener{name: name, byMatch: map[string]*chain{}, byPort: map[uint16][]*chain{}}
	if !r.CheckSize(message, wire) {
		return m.buildClosed(name, wire, r)
	}
	cfg := new(listenerv3.Listener)
	if !decode(wire, cfg, r) {
		l.front = b.buildFront(&listenerv3.Listener{
			Address: cfg.GetAddress(), AdditionalAddresses: cfg.GetAdditionalAddresses(), BindToPort: cfg.GetBindToPort(),
		}, nil, r.Fork())
		return l
	}
	chains, fallback := cfg.GetFilterChains(), cfg.GetDefaultFilterChain()
	if api := cfg.GetApiListener(); api != nil {
		b.api, l.api = true, true
		filter := &listenerv3.Filter{Name: "api_listener", ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: api.GetApiListener()}}
		chains, fallback, api.ApiListener = nil, &listenerv3.FilterChain{Filters: []*listenerv3.Filter{filter}}, nil
	}
	if len(chains) == 0 && fallback == nil && takesTCP(cfg) && cfg.GetFcdsConfig() == nil {
		r.Invalid("filter_chains", "a listener needs a filter chain")
	}
	matcher := cfg.GetFilterChainMatcher()
	cfg.FilterChains, cfg.DefaultFilterChain, cfg.FilterChainMatcher = nil, nil, nil
	if matcher != nil {
		l.matcher, l.matcherWire = m.byMatcher(matcher, chains, r), string(encode(matcher, r))
	}

	frontWire := encode(cfg, r)
	b.serving = m.serving.named(name)
	if old := b.serving; old != nil && same(cfg, old.front.wire, frontWire) && old.front.own() {
		l.front, b.front, b.reusable = old.front, old.front, old.byMatch
		l.front.findings.repeat(r)
	} else {
		l.front = b.buildFront(cfg, frontWire, r)
	}
	for i, chainCfg := range chains {
		at := r.Index("filter_chains", i)
		match := "name " + chainCfg.GetName()
		if matcher == nil {
			l.table.Add(i, chainCfg.GetFilterChainMatch(), at.At("filter_chain_match"))
			match = "match " + string(encode(chainCfg.GetFilterChainMatch(), at))
		} else if proto.Size(chainCfg.GetFilterChainMatch()) > 0 {
			at.Ignore("filter_chain_match", "the match of a filter chain beside filter_chain_matcher")
			chainCfg.FilterChainMatch = nil
		}
		c := b.addChain(l, match, chainCfg, at)
		l.byPort[c.port] = append(l.byPort[c.port], c)
	}
	r.Fail("filter_chains", l.table.Err())
	if fallback != nil {
		if proto.Size(fallback.GetFilterChainMatch()) > 0 {
			r.Ignore("default_filter_chain.filter_chain_match", "the match of a default filter chain")
		}
		fallback.FilterChainMatch = nil
		l.fallback = b.addChain(l, "default", fallback, r.At(l.fallbackPath()))
	}
	_, l.closed = r.Contain("the whole listener")
	l.valid, l.lacks = r.Valid(), r.Closed()
	return l
}

// decode is [config.Report.Decode], but leaves the size to its caller, and the access logs for their factory to judge.
func decode(wire []byte, cfg *listenerv3.Listener, r config.Report) bool {
	if err := proto.Unmarshal(wire, cfg); err != nil {
		r.Invalid("", "not a valid %s: %w", message.FullName(), err)
		return false
	}
	logs := cfg.GetAccessLog()
	cfg.AccessLog = nil
	r.Check(cfg)
	cfg.AccessLog = logs
	return r.Validate(cfg)
}

// addChain gives l the serving version's chain if that is unchanged, and otherwise a new one.
func (b *builder) addChain(l *listener, match string, cfg *listenerv3.FilterChain, r config.Report) *chain {
	c, wire := b.reusable[match], encode(cfg, r)
	if c != nil && same(cfg, c.wire, wire) && c.own() {
		c.findings.repeat(r)
		r.Contain(c.describe())
	} else {
		c = b.buildChain(match, cfg, wire, r)
		_, release := b.manager.acquireStats(l.front.statName) // its connections are counted after the front has ended
		c.onEnd(release)
		_, release = b.manager.limits.acquireCount(l.name)
		c.onEnd(release)
	}
	l.chains, l.byMatch[match] = append(l.chains, c), c
	return c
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

func (b *builder) buildFront(cfg *listenerv3.Listener, wire []byte, whole config.Report) *front {
	m, r := b.manager, whole.Fork()
	inspection := sha256.Sum256(encode(&listenerv3.Listener{
		ListenerFilters: cfg.GetListenerFilters(), UseOriginalDst: cfg.GetUseOriginalDst(),
	}, r))
	f := &front{
		part: part{scope: newScope(m.ctx, m.config.DrainTime), wire: wire}, name: b.name, log: b.log,
		addresses:         addresses(cfg, r),
		binds:             config.Or(cmp.Or(cfg.GetBindToPort(), cfg.GetDeprecatedV1().GetBindToPort()), true),
		inbound:           cfg.GetTrafficDirection() == corev3.TrafficDirection_INBOUND,
		outbound:          cfg.GetTrafficDirection() == corev3.TrafficDirection_OUTBOUND,
		ignoresHealth:     cfg.GetDrainType() == listenerv3.Listener_MODIFY_ONLY,
		overload:          m.overloadFor(cfg.GetBypassOverloadManager()),
		bufferLimit:       int64(config.Or(cfg.GetPerConnectionBufferLimitBytes(), defaultBufferLimit)),
		inspection:        string(inspection[:]),
		inspectTimeout:    r.Duration("listener_filters_timeout", cfg.GetListenerFiltersTimeout(), defaultInspectTimeout),
		continueOnTimeout: cfg.GetContinueOnListenerFiltersTimeout(),
		handsOff:          cfg.GetUseOriginalDst().GetValue(),
		statName:          cmp.Or(cfg.GetStatPrefix(), b.name),
	}
	if len(cfg.GetAdditionalAddresses()) < maxAddresses {
		f.bound = f.addresses
	}
	b.front = f
	f.inspectors = b.inspectors(cfg, r)
	if b.unbuilt > 0 && b.serving != nil && b.serving.front.inspection != f.inspection {
		f.guards = append(f.guards, "a listener filter that was not built")
	}
	b.buildLogs(f, cfg.GetAccessLog(), r)
	f.needs.unused = m.secrets.Mentioned(wire, f.needs.secrets...)
	f.findings.keep(r, whole)
	f.restoresDst = slices.ContainsFunc(f.inspectors, func(in inspector) bool { return in.restoresDst })
	if cfg.GetStatPrefix() == "" && len(f.addresses) > 0 {
		f.statName = strings.ReplaceAll(f.addresses[0].String(), ":", "_")
	}
	var release func()
	f.stats, release = m.acquireStats(f.statName)
	f.onEnd(release)
	f.limit, release = m.limits.forListener(b.name, cfg.GetIgnoreGlobalConnLimit() || cfg.GetBypassOverloadManager())
	f.onEnd(release)
	return f
}
