package lb

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// ring gives each host points on a circle, in proportion to its weight.
type ring struct {
	circle
	gauges []uint64 // the size, and the least and most points of a host
}

func newRing(keys []string, weights []float64, config *hashConfig, maxSize uint64) *ring {
	least := slices.Min(weights)
	scale := min(math.Ceil(least*float64(config.minRing))/least, float64(maxSize))
	size := uint64(math.Ceil(scale))
	hash := xxhash.Sum64
	if config.murmur {
		hash = murmur2
	}

	points := make([]point, 0, size+1)
	fewest, most := size, uint64(0)
	var text []byte
	target := 0.0
	for host, key := range keys {
		text = append(append(text[:0], key...), '_')
		prefix := len(text)
		target += float64(scale * weights[host])
		var n uint64
		for ; float64(len(points)) < target; n++ {
			text = strconv.AppendUint(text[:prefix], n, 10)
			points = append(points, point{hash(text), uint32(host)})
		}
		fewest, most = min(fewest, n), max(most, n)
	}
	return &ring{newCircle(points), []uint64{size, fewest, most}}
}

// owner moves one point on for each attempt.
func (r *ring) owner(hash uint64, attempt int) uint32 {
	i := r.find(hash)
	if attempt > 0 {
		i = (i + attempt) % len(r.points)
	}
	return r.points[i].owner
}

// murmur2 is MurmurHash64A with the seed of GNU's std::hash.
func murmur2(data []byte) uint64 {
	const seed, m, r = 0xc70f6907, 0xc6a4a7935bd1e995, 47
	h := seed ^ uint64(len(data))*m
	for ; len(data) >= 8; data = data[8:] {
		k := binary.LittleEndian.Uint64(data) * m
		h = (h ^ (k^k>>r)*m) * m
	}
	if len(data) > 0 {
		var tail [8]byte
		copy(tail[:], data)
		h = (h ^ binary.LittleEndian.Uint64(tail[:])) * m
	}
	h = (h ^ h>>r) * m
	return h ^ h>>r
}
