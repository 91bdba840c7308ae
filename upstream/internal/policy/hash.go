package policy

import (
	"slices"
	"sync"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/common/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// minEntriesOfHost keeps a table that is cut down from losing hosts.
const minEntriesOfHost = 8

// hashing is what ring hash and Maglev have in common.
//
// A fleet that mixes Hearth and Envoy must agree on every key, so their arithmetic is done in Envoy's order. A float64()
// around a product keeps the compiler from fusing it with a sum.
type hashing struct {
	balanceFactor uint32 // percent; 0 for no bound
	useHostname   bool
}

type hashingMessage interface {
	GetUseHostnameForHashing() bool
	GetHashBalanceFactor() *wrapperspb.UInt32Value
}

func parseHashing(m hashingMessage) hashing {
	return hashing{m.GetHashBalanceFactor().GetValue(), m.GetUseHostnameForHashing()}
}

// balancing takes the fields of a typed policy, which may be nil.
func (h hashing) balancing(m *commonv3.ConsistentHashingLbConfig, weighted *commonv3.LocalityLbConfig_LocalityWeightedLbConfig) extension.Balancing {
	b := extension.Balancing{Hashing: true, UsesActive: h.balanceFactor > 0, HashPolicy: m.GetHashPolicy()}
	if weighted != nil {
		b.Locality = &commonv3.LocalityLbConfig{
			LocalityConfigSpecifier: &commonv3.LocalityLbConfig_LocalityWeightedLbConfig_{LocalityWeightedLbConfig: weighted},
		}
	}
	return b
}

// table is a ring or a Maglev table.
type table interface {
	// owner returns a host's index. Each refusal gives another.
	owner(hash uint64, refused int) uint32
}

// hashPicker is one list of hosts under a hash policy.
type hashPicker struct {
	hosts         extension.Hosts
	keys          []string  // by host
	weights       []float64 // by host; they add up to at most 1
	balanceFactor uint32
	size          float64 // of the table
	table         table
	probes        *sync.Pool // of *probe, for bounded load
}

// newPicker returns a picker that still needs its table.
func (h hashing) newPicker(o extension.Offer) *hashPicker {
	p := &hashPicker{hosts: o.Hosts, keys: make([]string, o.Hosts.Len()), weights: weightsOf(o), balanceFactor: h.balanceFactor, probes: new(sync.Pool)}
	for i, c := range o.Candidates {
		p.keys[i] = h.key(c.Endpoint)
	}
	return p
}

// reuse takes the previous picker's table if that is still right, and reports whether it did.
func (p *hashPicker) reuse(previous extension.Picker) bool {
	was, ok := previous.(*hashPicker)
	if !ok || p.size != was.size || !slices.Equal(p.keys, was.keys) || !slices.Equal(p.weights, was.weights) {
		return false
	}
	p.table, p.probes = was.table, was.probes
	return true
}

func (h hashing) key(e *assignment.Endpoint) string {
	if v, _ := e.Metadata.Value(assignment.BalancingNamespace, "hash_key"); v.Text() != "" {
		return v.Text()
	}
	if h.useHostname {
		return e.Hostname()
	}
	return e.Address.String()
}

func (p *hashPicker) Pick(req extension.Request) int {
	i := p.table.owner(req.Hash, req.Refused)
	if p.balanceFactor > 0 {
		i = p.withinBound(i, req.Hash, req.Active)
	}
	return int(i)
}
