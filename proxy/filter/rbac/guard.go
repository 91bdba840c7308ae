package rbac

import (
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/stats"
)

// Values of dynamic metadata, which are shared and never changed.
var (
	allowedValue, deniedValue = structpb.NewStringValue("allowed"), structpb.NewStringValue("denied")
	trueValue, falseValue     = structpb.NewBoolValue(true), structpb.NewBoolValue(false)
)

// guard is the two engines of a filter.
type guard struct{ shadow, enforced mode }

// mode is an engine, which may be nil, with the places where its verdicts are recorded.
type mode struct {
	engine   *engine
	counters *counters
	byPolicy bool
	// Dynamic metadata is written unless the namespace is empty.
	namespace, resultKey, policyKey string
}

// check returns nil if the request or connection may go on.
func (g *guard) check(info *stream.Info) *filter.Reply {
	shadow, enforced := g.shadow.decide(info), g.enforced.decide(info)
	g.shadow.record(shadow, info) // only now, since the enforced rules could match on it
	g.enforced.record(enforced, info)
	if enforced == nil {
		return nil
	}
	if g.enforced.engine.logs {
		hint := falseValue
		if enforced.logHint {
			hint = trueValue
		}
		info.SetMetadata("envoy.common", "access_log_hint", hint)
	}
	return enforced.denial
}

func (m *mode) decide(info *stream.Info) *verdict {
	if m.engine == nil {
		return nil
	}
	return m.engine.decide(info)
}

func (m *mode) record(v *verdict, info *stream.Info) {
	if v == nil {
		return
	}
	m.counters.count(v, m.byPolicy)
	if m.namespace == "" {
		return
	}
	result := allowedValue
	if v.denial != nil {
		result = deniedValue
	}
	info.SetMetadata(m.namespace, m.resultKey, result)
	if v.name != nil {
		info.SetMetadata(m.namespace, m.policyKey, v.name)
	}
}

// writeTo has the mode write dynamic metadata, under keys that begin with the prefix.
func (m *mode) writeTo(namespace, prefix string) {
	m.namespace, m.resultKey, m.policyKey = namespace, prefix+"_engine_result", prefix+"_effective_policy_id"
}

// counters are those of one mode of a filter. Its routes share them.
type counters struct {
	allowed, denied *atomic.Uint64
	ofPolicy        func(outcome) *atomic.Uint64
	byPolicy        sync.Map // outcome to *atomic.Uint64
}

type outcome struct {
	policy string
	denied bool
}

// statName is the start of a statistic's name, with the values of its labels.
type statName struct {
	pattern string
	values  []string
}

// with adds a label, unless its value is empty.
func (n statName) with(label, value string) statName {
	if value == "" {
		return n
	}
	return statName{n.pattern + ".{" + label + "}", append(n.values[:len(n.values):len(n.values)], value)}
}

// newCounters declares <name>.<kind>allowed and <name>.<kind>denied.
func newCounters(scope *stats.Scope, name statName, kind string) *counters {
	counter := func(name statName, denied bool) *atomic.Uint64 {
		if denied {
			return scope.Counter(name.pattern+"."+kind+"denied", name.values...)
		}
		return scope.Counter(name.pattern+"."+kind+"allowed", name.values...)
	}
	return &counters{allowed: counter(name, false), denied: counter(name, true), ofPolicy: func(o outcome) *atomic.Uint64 {
		return counter(statName{name.pattern + ".policy", name.values}.with("envoy_rbac_policy_name", o.policy), o.denied)
	}}
}

func (c *counters) count(v *verdict, byPolicy bool) {
	if v.denial == nil {
		c.allowed.Add(1)
	} else {
		c.denied.Add(1)
	}
	if !byPolicy || v.policy == "" {
		return
	}
	key := outcome{v.policy, v.denial != nil}
	counter, ok := c.byPolicy.Load(key)
	if !ok {
		counter, _ = c.byPolicy.LoadOrStore(key, c.ofPolicy(key))
	}
	counter.(*atomic.Uint64).Add(1)
}
