// Package lb narrows a cluster's hosts as Envoy's load balancers do, and leaves the last choice to a policy.
//
// A pick goes down four steps: a subset, a priority, a locality, and then the policy's choice in one [List] of hosts. The
// first three read an immutable picker, which an update replaces whole. So picks take no lock and allocate nothing, apart
// from the first one in each list after an update, which has the policy prepare for its hosts.
//
// An update is a list of blocks, and the picker is built from their summaries. So it costs a step for each block, and one for
// each member of a block that is new. Subsets and hashing look at every member.
package lb

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// Host is what a balancer picks.
type Host interface {
	comparable
	extension.Host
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
	Since    *time.Time // when slow start began; nil for none
}

// Request is what one pick asks for. The zero value asks for nothing special.
type Request[H Host] struct {
	Hash    uint64
	HasHash bool      // without one, the hash policies use a random number
	Subset  *Criteria // may be nil
	Active  int64     // the whole cluster's active requests; needed only if [Config.UsesActive]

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
	closed bool
}

// input is the arguments of one update.
type input[H Host] struct {
	blocks     []*Block[H]
	assignment *assignment.Assignment
	version    uint64
}

// picker is all that picks need from one update. Either subsets or whole is set.
type picker[H Host] struct {
	whole    *pool[H]
	subsets  *subsets[H]
	counters *counters // shared with the pickers before and after
}

// New returns a balancer with no hosts. Without zones, no locality is the node's own.
func New[H Host](config *Config, zones *Zones) *Balancer[H] {
	return &Balancer[H]{config: config, zones: zones}
}

// Update replaces the hosts. The balancer keeps blocks, which are in config order and must not change afterwards. The
// assignment gives the overprovisioning factor and the weights of localities; if it is nil, the members' groups do.
//
// Until the first pick that is all. From then on Update also builds the next picker, while picks go on using the last.
func (b *Balancer[H]) Update(blocks []*Block[H], a *assignment.Assignment) {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := &input[H]{narrow(b.config.random, b.zones, blocks), a, b.Version() + 1}
	if previous := b.picker.Load(); previous != nil {
		b.picker.Store(b.build(in, previous))
		b.config.budget.release(&previous.counters.account, in.version, false)
	}
	b.input.Store(in)
}

// Close gives the memory of the balancer's tables back to the budget. Picks still work.
func (b *Balancer[H]) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if p := b.picker.Load(); p != nil {
		b.config.budget.release(&p.counters.account, 0, true)
	}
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
	return LevelsOf(in.blocks, in.assignment)
}

// LevelsOf counts the members of each priority.
func LevelsOf[H Host](blocks []*Block[H], a *assignment.Assignment) []Level {
	in, all := input[H]{assignment: a}, everyone(blocks)
	return in.levels(all.byPriority(all.priorities()))
}

// Pick returns a host, [ErrNoHost], or a fault of the policy. The HTTP request may be nil. It stands apart because the policy
// gets it, which would move all that req points to onto the heap.
func (b *Balancer[H]) Pick(req *Request[H], httpReq *http.Request) (H, error) {
	p := b.picker.Load()
	if p == nil {
		p = b.firstPicker()
	}
	if p.subsets != nil {
		return p.subsets.pick(req, httpReq)
	}
	return p.whole.pick(req, httpReq)
}

// Only returns the list in which every pick ends that avoids nothing and is not pinned, until the next update. It is nil
// if a pick has more to decide, and before the first pick.
func (b *Balancer[H]) Only() *List[H] {
	if p := b.picker.Load(); p != nil && p.whole != nil {
		return p.whole.onlyList()
	}
	return nil
}

func (b *Balancer[H]) firstPicker() *picker[H] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.picker.Load() == nil {
		b.picker.Store(b.build(b.current(), &picker[H]{counters: &counters{account: account{closed: b.closed}}}))
	}
	return b.picker.Load()
}

// build takes from the previous picker the lineage of each list.
func (b *Balancer[H]) build(in *input[H], previous *picker[H]) *picker[H] {
	p := &picker[H]{counters: previous.counters}
	c, all := newCluster(in, b.config, b.zones, p.counters)
	if b.config.subsets != nil {
		p.subsets = newSubsets(c, all, previous.subsets)
	} else {
		p.whole = newPool(c, all, previous.whole)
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

func none[H Host]() (H, error) {
	var zero H
	return zero, ErrNoHost
}
