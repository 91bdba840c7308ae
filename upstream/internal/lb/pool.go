package lb

import (
	"math"
	"math/rand/v2"
	"net/http"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/extension"
)

// pool balances over a whole cluster or one subset of it.
type pool[H Host] struct {
	*cluster[H]
	load  *Load
	tiers []tier[H] // by priority
	zoned atomic.Pointer[zonePlan]
}

// tier is one priority of a pool.
type tier[H Host] struct {
	selection selection[H]
	// A hashing policy uses all. The others use it in panic, and otherwise healthy or degraded.
	all               *List[H]
	healthy, degraded class[H]
}

// newPool builds all that the next picks will need. The previous pool may be nil.
func newPool[H Host](c *cluster[H], s selection[H], previous *pool[H]) *pool[H] {
	parts := s.byPriority(len(c.places))
	p := &pool[H]{cluster: c, tiers: make([]tier[H], len(parts)), load: sharedLoad(c.levels(parts), c.config.PanicThreshold())}
	for priority := range p.tiers {
		t, was, wasAt := &p.tiers[priority], new(tier[H]), []place(nil)
		t.selection = parts[priority]
		if previous != nil && priority < len(previous.tiers) {
			was, wasAt = &previous.tiers[priority], previous.places[priority]
		}
		switch {
		case c.config.Hashes:
			t.all = p.newHashList(priority, was.all)
		case p.load.Panic[priority]:
			t.all = newList(c, t.selection, was.all)
		default:
			t.healthy = p.newClass(priority, Healthy, &was.healthy, wasAt)
			t.degraded = p.newClass(priority, Degraded, &was.degraded, wasAt)
		}
	}
	if p.zoneAware(0) {
		p.zonePlan()
	}
	return p
}

// onlyList returns the list that gets all of the traffic, if there is one.
func (p *pool[H]) onlyList() *List[H] {
	for priority := range p.tiers {
		switch t := &p.tiers[priority]; {
		case p.load.Healthy[priority] < 100, p.load.Panic[priority], t.healthy.placed != nil:
		case p.config.Hashes:
			return t.all
		default:
			return t.healthy.all
		}
	}
	return nil
}

// localityWeights returns the weight of each place of a priority, or nil if they do not count.
func (p *pool[H]) localityWeights(priority int) []float64 {
	subsets, places := p.config.subsets, p.places[priority]
	if !p.config.localityWeighted || subsets != nil && !subsets.localityWeightAware {
		return nil
	}
	weights := make([]float64, len(places))
	for i := range places {
		weights[i] = float64(places[i].weight)
	}
	if subsets != nil && subsets.scaleLocalityWeight {
		for i, part := range p.byPlace(priority, p.tiers[priority].selection) {
			weights[i] = math.Round(weights[i] * float64(part.level().Hosts) / float64(places[i].hosts))
		}
	}
	return weights
}

func (p *pool[H]) pick(req *Request[H], httpReq *http.Request) (H, error) {
	ask := extension.Request{Hash: req.Hash, Active: req.Active, HTTP: httpReq}
	var l *List[H]
	if p.config.Hashes {
		l, ask.Hash = p.hashList(req)
	}
	for ; ; ask.Refused++ {
		if !p.config.Hashes {
			l = p.chooseList(req)
		}
		if l == nil {
			return none[H]()
		}
		host, err := l.Pick(ask)
		if err != nil || req.accepts(host, ask.Refused) {
			return host, err
		}
	}
}

func (req *Request[H]) accepts(host H, attempt int) bool {
	return req.Avoid == nil || attempt >= min(req.Retries, maxRetries) || !req.Avoid(host)
}

func (p *pool[H]) chooseList(req *Request[H]) *List[H] {
	// An update can overtake the aggregate's choice, which then gives way.
	if req.Pinned && req.Priority >= 0 && req.Priority < len(p.tiers) {
		if t := &p.tiers[req.Priority]; t.all != nil || t.class(req.Degraded).all != nil {
			return p.listIn(req.Priority, req.Degraded)
		}
	}
	var r uint64
	if p.load.Healthy[0] < 100 || len(req.AvoidPriorities) > 0 {
		r = rand.Uint64()
	}
	return p.listIn(p.load.ChooseAvoiding(r, req.AvoidPriorities))
}

func (t *tier[H]) class(degraded bool) *class[H] {
	if degraded {
		return &t.degraded
	}
	return &t.healthy
}

func (p *pool[H]) listIn(priority int, degraded bool) *List[H] {
	t := &p.tiers[priority]
	if p.load.Panic[priority] {
		p.counters.add(healthyPanic)
		if p.config.zone.failOnPanic {
			return nil
		}
		return t.all
	}
	switch class := t.class(degraded); {
	case class.placed == nil:
		return class.all
	case class.placed.order != nil:
		return class.placed.byPlace[class.placed.order.Next()]
	default:
		return p.chooseZone(class)
	}
}
