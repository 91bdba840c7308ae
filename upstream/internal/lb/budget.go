package lb

import (
	"math/big"
	"math/bits"
)

// Each priority of each subset has a hash table of its own, and the assignment decides how many those are. Together
// they may have this many entries: about 160 MiB under either policy.
const (
	ringBudget   = maxRingSize
	maglevBudget = 8 * maxMaglevSize
	// minEntriesOfHost keeps a table that is cut down from losing hosts.
	minEntriesOfHost = 8
)

// tableSize returns the size of a Maglev table, or the most points of a ring, for that many hosts. It is the configured
// one unless the cluster's tables would outgrow their budget.
//
// It does not depend on which tables are in use, so all proxies agree on it. The count of tables is rounded up to a power
// of two, because another size moves most keys.
func (c *cluster[H]) tableSize(hosts int) uint64 {
	configured, budget := c.config.hash.maxRing, uint64(ringBudget)
	if c.config.Policy == Maglev {
		configured, budget = c.config.hash.tableSize, maglevBudget
	}
	if hosts == 1 && c.config.subsets != nil { // any size gives the same picks
		budget = 0
	}
	size := max(budget>>bits.Len(uint(max(c.tables, 1)-1)), uint64(hosts)*minEntriesOfHost)
	for c.config.Policy == Maglev && size < configured && !isPrime(size) {
		size++
	}
	return min(size, configured)
}

func isPrime(n uint64) bool { return new(big.Int).SetUint64(n).ProbablyPrime(0) } // exact below 2^64

// mostTables is how many hash tables the leaves of a tree can need. Those of one host are tiny, and do not count.
func (node *subset[H]) mostTables(priorities int) int {
	n := min(priorities, len(node.selection)/2)
	for _, child := range node.children {
		n += child.mostTables(priorities)
	}
	return n
}
