// Package lb picks hosts as Envoy's load balancers do.
//
// A pick goes down four steps: a subset, a priority, a locality and then the policy's choice in one list of hosts. All
// four read an immutable picker, which an update replaces whole. So picks take no lock and allocate nothing, apart from
// the first one, which builds the picker.
package lb

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/assignment"
)

// Host is what a balancer picks.
type Host interface {
	// ActiveRequests is called during picks, from any goroutine.
	ActiveRequests() int64
}

// Health is what a balancer needs to know of a host's state.
type Health uint8

// The states of a host.
const (
	Healthy Health = iota
	Degraded
	Unhealthy
	Excluded // unhealthy, and left out of the totals that healthy hosts are a share of
)

// Member is a host as it was at one update.
type Member[H Host] struct {
	Host     H
	Endpoint *assignment.Endpoint // gives the weight, the metadata and the hash key
	Group    *assignment.Group    // gives the priority and the locality
	Health   Health
	Since    time.Time // when slow start began; zero for none
}

// Request is what one pick asks for. The zero value asks for nothing special.
type Request[H Host] struct {
	Hash    uint64
	HasHash bool      // without one, the hash policies use a random number
	Subset  *Criteria // may be nil
	Active  int64     // the whole cluster's active requests; needed only if [Config.Bounded]

	// While Avoid refuses a host, up to Retries more picks are made. The last one stands.
	Avoid   func(H) bool
	Retries int
	// AvoidPriorities get no traffic, unless no other priority has a healthy or degraded host.
	AvoidPriorities []uint32

	// Pinned says that an aggregate cluster has chosen the Priority, and between healthy and Degraded hosts. The hash
	// policies choose for themselves all the same.
	Pinned   bool
	Degraded bool
	Priority int
}

// maxRetries bounds [Request.Retries], which comes from configuration.
const maxRetries = 1000

// Balancer picks among the hosts of one cluster. It is safe for concurrent use.
type Balancer[H Host] struct {
	config *Config
	zones  *Zones
	picker atomic.Pointer[picker[H]] // nil until the first pick
	input  atomic.Pointer[input[H]]  // nil until the first update
	mu     sync.Mutex                // held to store either
}

// input is the arguments of one update.
type input[H Host] struct {
	members    []Member[H]
	assignment *assignment.Assignment
	version    uint64
}

// picker is all that picks need from one update. Either subsets or whole is set.
type picker[H Host] struct {
	only     *list[H] // if set, where every ordinary pick ends
	whole    *pool[H]
	subsets  *subsets[H]
	counters *counters // shared with the pickers before and after
}

// New returns a balancer with no hosts. Without zones, no locality is the node's own.
func New[H Host](config *Config, zones *Zones) *Balancer[H] {
	return &Balancer[H]{config: config, zones: zones}
}

// Update replaces the hosts. The balancer keeps members, which are in config order and must not change afterwards. The
// assignment gives the overprovisioning factor and the weights of localities; if it is nil, the members' groups do.
//
// Until the first pick that is all. From then on Update also builds the next picker, while picks go on using the last.
func (b *Balancer[H]) Update(members []Member[H], a *assignment.Assignment) {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := &input[H]{members, a, b.Version() + 1}
	if previous := b.picker.Load(); previous != nil {
		b.picker.Store(b.build(in, previous))
	}
	b.input.Store(in)
}

// Version counts the updates.
func (b *Balancer[H]) Version() uint64 {
	if in := b.input.Load(); in != nil {
		return in.version
	}
	return 0
}

func (b *Balancer[H]) current() *input[H] {
	if in := b.input.Load(); in != nil {
		return in
	}
	return new(input[H])
}

// Levels counts the hosts of each priority.
func (b *Balancer[H]) Levels() []Level {
	in := b.current()
	levels := in.emptyLevels(in.priorities())
	for i := range in.members {
		m := &in.members[i]
		levels[m.Group.Priority].add(m.Health, m.Endpoint.Weight)
	}
	return levels
}

// Pick returns a host, or false if there is none for the request. It does not keep the request.
func (b *Balancer[H]) Pick(req *Request[H]) (H, bool) {
	p := b.picker.Load()
	if p == nil {
		p = b.firstPicker()
	}
	switch {
	case p.only != nil && req.Avoid == nil && !req.Pinned && len(req.AvoidPriorities) == 0:
		l := p.only
		if l.plain { // the commonest pick is spared two calls
			return l.hosts[l.position.next()%uint32(len(l.hosts))], true
		}
		return l.pick(), true
	case p.subsets != nil:
		return p.subsets.pick(req)
	}
	return p.whole.pick(req)
}

func (b *Balancer[H]) firstPicker() *picker[H] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.picker.Load() == nil {
		b.picker.Store(b.build(b.current(), &picker[H]{counters: new(counters)}))
	}
	return b.picker.Load()
}

// build takes from the previous picker its round-robin positions, and the hash tables that are still right.
func (b *Balancer[H]) build(in *input[H], previous *picker[H]) *picker[H] {
	p := &picker[H]{counters: previous.counters}
	c := newCluster(in, b.config, b.zones, p.counters)
	if b.config.subsets != nil {
		p.subsets = newSubsets(c, previous.subsets)
	} else {
		p.whole = newPool(c, c.everyone(), previous.whole)
		p.only = p.whole.onlyList()
	}
	return p
}

// lazy is a value that is built on first use.
type lazy[T any] struct {
	value atomic.Pointer[T]
	mu    sync.Mutex
}

func (l *lazy[T]) get(build func() *T) *T {
	if v := l.value.Load(); v != nil {
		return v
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.value.Load() == nil {
		l.value.Store(build())
	}
	return l.value.Load()
}

func none[H Host]() (H, bool) {
	var zero H
	return zero, false
}
