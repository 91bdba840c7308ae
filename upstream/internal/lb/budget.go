package lb

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// The bytes that tables may take. Each priority of each subset has a table of its own, and assignments decide how many
// those are.
const (
	clusterBudget = 160 << 20
	serverBudget  = 512 << 20
	// Tables over largeTable stop at half of the server's budget, so that ordinary ones keep their agreement with Envoy.
	largeTable = 1 << 20
)

// Budget is the memory of the tables of one server. The zero value has all of it left. It is safe for concurrent use.
type Budget struct {
	mu   sync.Mutex
	used int
}

// account is what one balancer holds of the budget, whose lock guards it.
type account struct {
	grants map[*grant]struct{}
	closed bool
}

// grant is what one list holds.
type grant struct {
	version atomic.Uint64 // of the last update that had the list
	bytes   int           // guarded by the budget's lock
}

// reserve is [extension.Offer.Reserve].
//
// A cluster's budget is divided among all the tables that it could need, so proxies with the same hosts agree. Their count
// is rounded up to a power of two, because another size moves most keys.
func (l *List[H]) reserve(least, want int) int {
	c := l.cluster
	least = min(least, want)
	share := clusterBudget >> bits.Len(uint(max(c.tables, 1)-1))
	if l.selection.level().Hosts == 1 && c.config.subsets != nil { // any size gives the same picks
		share = 0
	}
	return c.config.budget.take(&c.counters.account, &l.lineage.grant, least, max(least, min(want, share)))
}

// take gives a table that does not fit a part of what is left, and never less than it had.
func (b *Budget) take(a *account, g *grant, least, want int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= g.bytes
	left := serverBudget - b.used
	if want > largeTable {
		left = max(left-serverBudget/2, min(left, 2*largeTable))
	}
	if want > left {
		part := 1 << bits.Len(uint(max(left, 0))) / 4
		want = min(want, max(least, g.bytes, part))
	}
	if a.closed { // the table dies with the pick that wants it
		return want
	}
	if a.grants == nil {
		a.grants = map[*grant]struct{}{}
	}
	a.grants[g] = struct{}{}
	g.bytes = want
	b.used += want
	return want
}

// release takes back the grants of lists that no update since this version has had.
func (b *Budget) release(a *account, version uint64, closing bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a.closed = a.closed || closing
	for g := range a.grants {
		if closing || g.version.Load() < version {
			b.used -= g.bytes
			g.bytes = 0
			delete(a.grants, g)
		}
	}
}

// mostTables is how many tables the leaves of a tree can need. Those of one host are tiny, and do not count.
func (node *subset[H]) mostTables(priorities int) int {
	n := min(priorities, len(node.members)/2)
	for _, child := range node.children {
		n += child.mostTables(priorities)
	}
	return n
}
