package lb

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/hearth/hearth/internal/base/order"
)

// randomSubset is the settings of random_subsetting.
type randomSubset struct {
	size       int  // 0 for all hosts
	byLocality bool // it stands inside wrr_locality
}

// narrow keeps some members of each priority, in their order. It ranks them by health and then by a hash of the address, so
// one host that comes, goes or fails changes at most one other.
func narrow[H Host](s randomSubset, node *Zones, blocks []*Block[H]) []*Block[H] {
	if s.size == 0 {
		return blocks
	}
	members := Flatten(blocks)
	if len(members) <= s.size {
		return blocks
	}
	type ranked struct {
		index int
		hash  uint64
	}
	ranks, digest := make([]ranked, len(members)), xxhash.New()
	for i := range members {
		digest.ResetWithSeed(node.seed)
		_, _ = digest.WriteString(members[i].Endpoint.Address.String())
		ranks[i] = ranked{i, digest.Sum64()}
	}
	order.Sort(ranks, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(members[a.index].Health, members[b.index].Health), cmp.Compare(a.hash, b.hash))
	})
	var chosen []int
	taken := map[placeKey]int{}
	for _, r := range ranks {
		group := members[r.index].Group
		key := placeKey{priority: group.Priority}
		if s.byLocality {
			key.locality = group.Locality
		}
		if taken[key] < s.size {
			taken[key]++
			chosen = append(chosen, r.index)
		}
	}
	slices.Sort(chosen)
	kept := make([]Member[H], len(chosen))
	for n, i := range chosen {
		kept[n] = members[i]
	}
	return OneBlock(kept)
}
