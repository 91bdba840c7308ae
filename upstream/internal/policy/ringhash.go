package policy

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	ringhashv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/circle"
)

const (
	maxRingSize = 8_388_608 // Envoy's limit
	pointBytes  = 20
)

var ringGauges = []string{"ring_hash_lb.size", "ring_hash_lb.min_hashes_per_host", "ring_hash_lb.max_hashes_per_host"}

// RingHash builds the policy that gives each host points on a circle, in proportion to its weight.
func RingHash(x extension.Context, r config.Report) extension.Balancing {
	var a ringHash
	var m ringhashv3.RingHash
	if x.Config != nil {
		r.Unpack(x.Config, &m)
		a = parseRing(m.GetMinimumRingSize(), m.GetMaximumRingSize(), r)
		a.murmur, a.hashing = m.GetHashFunction() == ringhashv3.RingHash_MURMUR_HASH_2, parseHashing(&m)
		if current := m.GetConsistentHashingLbConfig(); current != nil { // it replaces the deprecated fields
			a.hashing = parseHashing(current)
		}
	} else {
		older := x.Cluster.GetRingHashLbConfig()
		a = parseRing(older.GetMinimumRingSize(), older.GetMaximumRingSize(), r.At("ring_hash_lb_config"))
		a.murmur = older.GetHashFunction() == clusterv3.Cluster_RingHashLbConfig_MURMUR_HASH_2
		a.hashing = parseHashing(x.Cluster.GetCommonLbConfig().GetConsistentHashingLbConfig())
	}
	b := a.balancing(m.GetConsistentHashingLbConfig(), m.GetLocalityWeightedLbConfig())
	b.Algorithm, b.Gauges = a, ringGauges
	return b
}

type ringHash struct {
	hashing
	minSize, maxSize uint64
	murmur           bool
}

func parseRing(least, most *wrapperspb.UInt64Value, r config.Report) ringHash {
	a := ringHash{minSize: config.Or(least, uint64(1024)), maxSize: config.Or(most, uint64(maxRingSize))}
	switch {
	case a.maxSize > maxRingSize:
		r.Invalid("maximum_ring_size", "must be at most %d", maxRingSize)
	case a.minSize == 0 || a.minSize > a.maxSize:
		r.Invalid("minimum_ring_size", "%d is not from 1 to the maximum_ring_size, %d", a.minSize, a.maxSize)
	}
	return a
}

func (a ringHash) NewPicker(o extension.Offer) extension.Picker {
	p := a.newPicker(o)
	lightest := slices.Min(p.weights)
	p.size = min(math.Ceil(lightest*float64(a.minSize))/lightest, float64(a.maxSize))
	room := o.Reserve(p.hosts.Len()*minEntriesOfHost*pointBytes, int(math.Ceil(p.size))*pointBytes)
	p.size = min(p.size, float64(room/pointBytes))
	if !p.reuse(o.Previous) {
		ring, fewest, most := a.newRing(p.keys, p.weights, p.size)
		p.table = ring
		o.SetGauges(uint64(math.Ceil(p.size)), fewest, most)
	}
	return p
}

type ring struct{ *circle.Circle }

// newRing also returns the least and most points of a host.
func (a ringHash) newRing(keys []string, weights []float64, scale float64) (_ ring, fewest, most uint64) {
	size := uint64(math.Ceil(scale))
	hash := xxhash.Sum64
	if a.murmur {
		hash = murmur2
	}

	points := make([]circle.Point, 0, size+1)
	fewest = size
	var text []byte
	target := 0.0
	for host, key := range keys {
		text = append(append(text[:0], key...), '_')
		prefix := len(text)
		target += float64(scale * weights[host])
		var n uint64
		for ; float64(len(points)) < target; n++ {
			text = strconv.AppendUint(text[:prefix], n, 10)
			points = append(points, circle.Point{At: hash(text), Owner: uint32(host)})
		}
		fewest, most = min(fewest, n), max(most, n)
	}
	return ring{circle.New(points)}, fewest, most
}

func (r ring) owner(hash uint64, refused int) uint32 { return r.Owner(hash, refused) }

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
