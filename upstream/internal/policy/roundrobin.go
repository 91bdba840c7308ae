package policy

import (
	"math/rand/v2"

	roundrobinv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/round_robin/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// RoundRobin builds the policy that takes hosts in turn, by weight.
func RoundRobin(x extension.Context, r config.Report) extension.Balancing {
	var b extension.Balancing
	var slow slowStartConfig
	if x.Config != nil {
		var m roundrobinv3.RoundRobin
		r.Unpack(x.Config, &m)
		slow, b.Locality = parseSlowStart(m.GetSlowStartConfig(), r), m.GetLocalityLbConfig()
	} else {
		slow = parseSlowStart(x.Cluster.GetRoundRobinLbConfig().GetSlowStartConfig(), r.At("round_robin_lb_config"))
	}
	b.Algorithm, b.UsesSince = roundRobin{slow}, slow.window > 0
	return b
}

type roundRobin struct{ slow slowStartConfig }

func (a roundRobin) NewPicker(o extension.Offer) extension.Picker {
	if o.Hosts.Len() == 1 {
		return only{}
	}
	turns := newRotation(o)
	if slow := newSlowStart(a.slow, o); slow != nil {
		return &adjusted{turns: turns, slow: slow}
	}
	return turns
}

func newRotation(o extension.Offer) *extension.Rotation {
	previous, _ := o.Previous.(*extension.Rotation)
	if a, ok := o.Previous.(*adjusted); ok {
		previous = a.turns
	}
	if o.EqualWeights {
		return extension.NewEvenRotation(o.Hosts.Len(), previous)
	}
	return extension.NewRotation(weightsOf(o), previous)
}

// maxTurns bounds the work of one adjusted pick.
const maxTurns = 128

// adjusted picks by weights that change between updates, through slow start or with active requests.
//
// Envoy reweighs a host in its schedule after each pick, which would take a lock here. Instead the rotation keeps the
// configured weights, and a host takes its turn with the probability by which its weight is lowered. That gives the same
// shares. Probabilities are relative to the best host's, so that few turns are passed on even if all weights are low.
type adjusted struct {
	turns *extension.Rotation
	slow  *slowStart       // nil if no host is in slow start
	load  *idleness        // nil unless active requests count
	after extension.Picker // if set, it takes over when slow start has ended
}

func (a *adjusted) Pick(req extension.Request) int {
	warmth := a.slow.now()
	if a.after != nil && (a.slow == nil || a.slow.over.Load()) {
		return a.after.Pick(req)
	}
	best, bestChance := 0, -1.0
	for range maxTurns {
		i := a.turns.Next()
		chance := warmth.of(i) * a.load.of(i)
		if chance >= 1 || rand.Float64() < chance {
			return i
		}
		if chance > bestChance {
			best, bestChance = i, chance
		}
	}
	return best
}
