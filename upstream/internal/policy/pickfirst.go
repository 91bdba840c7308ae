package policy

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	pickfirstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/pick_first/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// PickFirst builds the policy that stays with one host for as long as that is eligible and answers.
func PickFirst(x extension.Context, r config.Report) extension.Balancing {
	var m pickfirstv3.PickFirst
	r.Unpack(x.Config, &m)
	return extension.Balancing{Algorithm: pickFirst{m.GetShuffleAddressList()}}
}

type pickFirst struct{ shuffle bool }

// silences counts the requests that a host has not answered.
type silences struct{ atomic.Uint32 }

func (pickFirst) Observe(h extension.Host, o extension.Outcome) {
	if o.Unanswered {
		extension.StateOf[silences](h).Add(1)
	}
}

func (a pickFirst) NewPicker(o extension.Offer) extension.Picker {
	p := &staying{hosts: statesOf[silences](o), order: make([]int, o.Hosts.Len())}
	for i := range p.order {
		p.order[i] = i
	}
	if a.shuffle {
		rand.Shuffle(len(p.order), func(i, j int) { p.order[i], p.order[j] = p.order[j], p.order[i] })
	}
	p.choice.Store(p.choose(0))
	if previous, ok := o.Previous.(*staying); ok {
		was := previous.choice.Load()
		if place := slices.IndexFunc(p.order, func(i int) bool { return p.hosts[i] == previous.at(was) }); place >= 0 {
			p.choice.Store(uint64(place)<<32 | uint64(uint32(was)))
		}
	}
	return p
}

type staying struct {
	hosts  []*silences
	order  []int
	choice atomic.Uint64 // a place in order in the upper half, and in the lower its host's silences when it was chosen
}

func (p *staying) at(choice uint64) *silences { return p.hosts[p.order[choice>>32]] }

func (p *staying) choose(place int) uint64 {
	place %= len(p.order)
	return uint64(place)<<32 | uint64(p.hosts[p.order[place]].Load())
}

func (p *staying) Pick(req extension.Request) int {
	if choice := p.choice.Load(); p.at(choice).Load() != uint32(choice) {
		p.choice.CompareAndSwap(choice, p.choose(int(choice>>32)+1))
	}
	return p.order[(int(p.choice.Load()>>32)+req.Refused)%len(p.order)]
}
