package policy

import (
	"cmp"
	"math/big"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	maglevv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/maglev/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/upstream/extension"
)

const (
	maxMaglevSize = 5_000_011 // Envoy's limit
	slotBytes     = 4
)

var maglevGauges = []string{"maglev_lb.min_entries_per_host", "maglev_lb.max_entries_per_host"}

// Maglev builds the policy of a table whose slots the hosts take in turn, each in an order of its own.
func Maglev(x extension.Context, r config.Report) extension.Balancing {
	var m maglevv3.Maglev
	a := maglev{hashing: parseHashing(x.Cluster.GetCommonLbConfig().GetConsistentHashingLbConfig())}
	size := x.Cluster.GetMaglevLbConfig().GetTableSize()
	if x.Config != nil {
		r.Unpack(x.Config, &m)
		size, a.hashing = m.GetTableSize(), parseHashing(m.GetConsistentHashingLbConfig())
	} else {
		r = r.At("maglev_lb_config")
	}
	a.size = config.Or(size, uint64(65537))
	switch {
	case a.size > maxMaglevSize:
		r.Invalid("table_size", "must be at most %d", maxMaglevSize)
	case size != nil && !isPrime(a.size):
		r.Invalid("table_size", "%d is not prime", a.size)
	}
	b := a.balancing(m.GetConsistentHashingLbConfig(), m.GetLocalityWeightedLbConfig())
	b.Algorithm, b.Gauges = a, maglevGauges
	return b
}

func isPrime(n uint64) bool { return new(big.Int).SetUint64(n).ProbablyPrime(0) } // exact below 2^64

type maglev struct {
	hashing
	size uint64
}

func (a maglev) NewPicker(o extension.Offer) extension.Picker {
	p := a.newPicker(o)
	size := uint64(o.Reserve(p.hosts.Len()*minEntriesOfHost*slotBytes, int(a.size)*slotBytes) / slotBytes)
	for size < a.size && !isPrime(size) {
		size++
	}
	p.size = float64(size)
	if !p.reuse(o.Previous) {
		table, fewest, most := newMaglev(p.keys, p.weights, size)
		p.table = table
		o.SetGauges(fewest, most)
	}
	return p
}

// slots has the index of each slot's host.
type slots []uint32

// newMaglev needs a size that is prime, so that each host's order visits every slot. It also returns the least and
// most slots of a host.
func newMaglev(keys []string, weights []float64, size uint64) (_ *slots, fewest, most uint64) {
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
	order.Sort(claimants, func(a, b claimant) int {
		return cmp.Or(strings.Compare(keys[a.host], keys[b.host]), cmp.Compare(a.host, b.host))
	})

	owners, heaviest := make(slots, size), slices.Max(weights)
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
				slot += c.skip
				if slot >= uint32(size) {
					slot -= uint32(size)
				}
			}
			owners[slot], c.slot = c.host, slot
			full[slot/64] |= 1 << (slot % 64)
			c.taken++
			left--
		}
	}
	fewest = size
	for _, c := range claimants {
		fewest, most = min(fewest, uint64(c.taken)), max(most, uint64(c.taken))
	}
	return &owners, fewest, most
}

func (s *slots) owner(hash uint64, refused int) uint32 {
	hash ^= -uint64(refused)
	return (*s)[hash%uint64(len(*s))]
}
