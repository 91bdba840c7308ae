package policy

import (
	"math"
	"math/rand/v2"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	leastrequestv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

const maxChoices = 10_000

// LeastRequest builds the policy that prefers hosts with few active requests.
func LeastRequest(x extension.Context, r config.Report) extension.Balancing {
	var b extension.Balancing
	var a leastRequest
	if x.Config != nil {
		var m leastrequestv3.LeastRequest
		r.Unpack(x.Config, &m)
		a = parseLeastRequest(m.GetChoiceCount(), m.GetActiveRequestBias(), m.GetSlowStartConfig(), r)
		a.fullScan, b.Locality = m.GetSelectionMethod() == leastrequestv3.LeastRequest_FULL_SCAN, m.GetLocalityLbConfig()
	} else {
		m := x.Cluster.GetLeastRequestLbConfig()
		a = parseLeastRequest(m.GetChoiceCount(), m.GetActiveRequestBias(), m.GetSlowStartConfig(), r.At("least_request_lb_config"))
	}
	b.Algorithm, b.UsesSince = a, a.slow.window > 0
	return b
}

// IsLeastRequest reports whether [LeastRequest] made a.
func IsLeastRequest(a extension.Algorithm) bool {
	_, is := a.(leastRequest)
	return is
}

type leastRequest struct {
	choices  uint32
	fullScan bool
	bias     tunable
	slow     slowStartConfig
}

func parseLeastRequest(choices *wrapperspb.UInt32Value, bias *corev3.RuntimeDouble, slow slowStartMessage, r config.Report) leastRequest {
	a := leastRequest{choices: config.Or(choices, uint32(2)), bias: newTunable(bias, 1, r), slow: parseSlowStart(slow, r)}
	if a.choices < 2 {
		r.Invalid("choice_count", "must be from 2 to %d", maxChoices)
	} else if a.choices > maxChoices {
		r.Fail("choice_count", config.OverLimit("must be from 2 to %d", maxChoices))
	}
	if !(a.bias.value >= 0) {
		r.Ignore("active_request_bias", "an active_request_bias below 0 counts as 1")
	}
	return a
}

func (a leastRequest) NewPicker(o extension.Offer) extension.Picker {
	if o.Hosts.Len() == 1 {
		return only{}
	}
	hosts, slow := o.Hosts, newSlowStart(a.slow, o)
	var unweighted extension.Picker
	switch {
	case !o.EqualWeights:
	case a.fullScan:
		unweighted = &fullScan{hosts}
	default:
		unweighted = &bestOf{hosts, a.choices}
	}
	if unweighted != nil && slow == nil {
		return unweighted
	}
	load := &idleness{hosts: hosts, bias: a.bias.load()}
	if !(load.bias >= 0) {
		load.bias = 1
	}
	return &adjusted{turns: newRotation(o), slow: slow, load: load, after: unweighted}
}

// bestOf draws hosts with replacement. On a tie the earlier draw wins.
type bestOf struct {
	hosts   extension.Hosts
	choices uint32
}

func (p *bestOf) Pick(extension.Request) int {
	var bits uint64
	best, fewest := 0, int64(math.MaxInt64)
	for draw := range p.choices {
		bits >>= 32
		if draw%2 == 0 { // one random number serves two draws
			bits = rand.Uint64()
		}
		i := int((bits & math.MaxUint32) * uint64(p.hosts.Len()) >> 32)
		active := p.hosts.At(i).ActiveRequests()
		if active <= 0 {
			return i
		}
		if active < fewest {
			best, fewest = i, active
		}
	}
	return best
}

// fullScan looks at every host, and breaks ties uniformly.
type fullScan struct{ hosts extension.Hosts }

func (p *fullScan) Pick(extension.Request) int {
	best, fewest, ties := 0, int64(math.MaxInt64), 0
	for i := range p.hosts.Len() {
		switch active := p.hosts.At(i).ActiveRequests(); {
		case active < fewest:
			best, fewest, ties = i, active, 1
		case active == fewest:
			ties++
			if rand.IntN(ties) == 0 {
				best = i
			}
		}
	}
	return best
}

// idleness lowers the weights of busy hosts.
type idleness struct {
	hosts extension.Hosts
	bias  float64
	// fewest estimates the least active requests that any host has. It falls as soon as a host is seen below it. If it
	// is too low the shares are still right, but turns are wasted; so now and then it is measured afresh, at a cost that
	// is small for each turn.
	fewest atomic.Int64
}

// of returns 1/(active+1)^bias for host i, relative to the host with the fewest active requests. For nil it is 1.
func (l *idleness) of(i int) float64 {
	if l == nil {
		return 1
	}
	active, fewest := max(0, l.hosts.At(i).ActiveRequests()), l.fewest.Load()
	if active <= fewest {
		if active < fewest {
			l.fewest.Store(active)
		}
		return 1
	}
	if rand.IntN(2*l.hosts.Len()) == 0 {
		fewest = active
		for j := range l.hosts.Len() {
			fewest = min(fewest, max(0, l.hosts.At(j).ActiveRequests()))
		}
		l.fewest.Store(fewest)
	}
	return power(float64(fewest+1)/float64(active+1), l.bias)
}

// power spares the call for the usual exponent.
func power(x, exponent float64) float64 {
	if exponent == 1 {
		return x
	}
	return math.Pow(x, exponent)
}
