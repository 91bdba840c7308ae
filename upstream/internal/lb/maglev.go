package lb

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// maglev is a table whose slots the hosts take in turn, each in an order of its own.
type maglev struct {
	slots  []uint32
	gauges []uint64 // the least and most slots of a host
}

// newMaglev needs a size that is prime, so that each host's order visits every slot.
func newMaglev(keys []string, weights []float64, size uint64) *maglev {
	type claimant struct {
		weight, target   float64
		host, slot, skip uint32
		taken            uint32
	}
	claimants := make([]claimant, len(keys))
	var seeded xxhash.Digest
	for i, key := range keys {
		seeded.ResetWithSeed(1)
		_, _ = seeded.WriteString(key) // never fails
		claimants[i] = claimant{
			weight: weights[i],
			host:   uint32(i),
			slot:   uint32(xxhash.Sum64String(key) % size),
			skip:   uint32(seeded.Sum64()%(size-1) + 1),
		}
	}
	slices.SortFunc(claimants, func(a, b claimant) int {
		return cmp.Or(strings.Compare(keys[a.host], keys[b.host]), cmp.Compare(a.host, b.host))
	})

	slots, heaviest := make([]uint32, size), slices.Max(weights)
	full := make([]uint64, size/64+1) // a bit for each slot, so that the search for a free one stays in the cache
	for round, left := 1.0, size; left > 0; round++ {
		for i := 0; i < len(claimants) && left > 0; i++ {
			c := &claimants[i]
			if round*c.weight < c.target {
				continue
			}
			c.target += heaviest
			slot := c.slot
			for full[slot/64]&(1<<(slot%64)) != 0 {
				if slot += c.skip; slot >= uint32(size) {
					slot -= uint32(size)
				}
			}
			slots[slot], c.slot = c.host, slot
			full[slot/64] |= 1 << (slot % 64)
			c.taken++
			left--
		}
	}
	fewest, most := size, uint64(0)
	for _, c := range claimants {
		fewest, most = min(fewest, uint64(c.taken)), max(most, uint64(c.taken))
	}
	return &maglev{slots, []uint64{fewest, most}}
}

func (m *maglev) owner(hash uint64, attempt int) uint32 {
	hash ^= -uint64(attempt)
	return m.slots[hash%uint64(len(m.slots))]
}
