package localratelimit

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	localv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
	"github.com/hearth/hearth/proxy/stream"
)

type entries = []*commonv3.RateLimitDescriptor_Entry

// entriesKey stands for a descriptor. Its size is fixed, since the values may be a client's.
type entriesKey [sha256.Size]byte

func keyOf(all entries) entriesKey {
	text := make([]byte, 0, 256)
	for _, e := range all {
		text = append(binary.AppendUvarint(text, uint64(len(e.GetKey()))), e.GetKey()...)
		text = append(binary.AppendUvarint(text, uint64(len(e.GetValue()))), e.GetValue()...)
	}
	return sha256.Sum256(text)
}

// plan says which buckets a configuration has.
type plan struct {
	fallback  *bucketSpec // token_bucket, or nil
	always    bool        // a request takes from it also when a descriptor matches
	exact     map[entriesKey]bucketSpec
	patterns  []pattern
	maxValues int // for each pattern
}

// pattern is a descriptor with an empty value, which matches any. Each descriptor that matches has a bucket of its own.
type pattern struct {
	entries entries
	spec    bucketSpec
}

func newPlan(cfg *localv3.LocalRateLimit, r config.Report) *plan {
	p := &plan{
		always: config.Or(cfg.GetAlwaysConsumeDefaultTokenBucket(), true), exact: map[entriesKey]bucketSpec{},
		maxValues: max(config.Count(cfg.GetMaxDynamicDescriptors(), 20), 1),
	}
	if cfg.GetTokenBucket() != nil {
		p.fallback = new(newBucketSpec(cfg.GetTokenBucket(), r.At("token_bucket")))
	}
	seen := map[entriesKey]bool{}
	for i, d := range cfg.GetDescriptors() {
		r, key := r.Index("descriptors", i), keyOf(d.GetEntries())
		spec := newBucketSpec(d.GetTokenBucket(), r.At("token_bucket"))
		spec.shadow = d.GetShadowMode()
		switch {
		case seen[key]:
			r.Invalid("entries", "repeat those of an earlier descriptor")
		case slices.ContainsFunc(d.GetEntries(), func(e *commonv3.RateLimitDescriptor_Entry) bool { return e.GetValue() == "" }):
			p.patterns = append(p.patterns, pattern{d.GetEntries(), spec})
		default:
			p.exact[key] = spec
		}
		seen[key] = true
	}
	return p
}

func (p *pattern) matches(request entries) bool {
	return slices.EqualFunc(p.entries, request, func(want, got *commonv3.RateLimitDescriptor_Entry) bool {
		return want.GetKey() == got.GetKey() && (want.GetValue() == "" || want.GetValue() == got.GetValue())
	})
}

// buckets are those of a plan, for all clients or for one connection.
type buckets struct {
	plan     *plan
	fallback *bucket
	exact    map[entriesKey]*bucket
	dynamic  []*lru.Cache[entriesKey, *bucket] // for each pattern
}

func (p *plan) newBuckets() *buckets {
	b := &buckets{plan: p, exact: make(map[entriesKey]*bucket, len(p.exact))}
	if p.fallback != nil {
		b.fallback = p.fallback.new()
	}
	for key, spec := range p.exact {
		b.exact[key] = spec.new()
	}
	for range p.patterns {
		cache, _ := lru.New[entriesKey, *bucket](p.maxValues) // the size is positive
		b.dynamic = append(b.dynamic, cache)
	}
	return b
}

// find makes the bucket of a pattern if need be. In a dry run it keeps no new one.
func (b *buckets) find(request entries, dry bool) *bucket {
	key := keyOf(request)
	if found := b.exact[key]; found != nil {
		return found
	}
	for i := range b.plan.patterns {
		p := &b.plan.patterns[i]
		if !p.matches(request) {
			continue
		}
		if dry {
			found, _ := b.dynamic[i].Peek(key)
			return cmp.Or(found, p.spec.new())
		}
		if found, ok := b.dynamic[i].Get(key); ok {
			return found
		}
		fresh := p.spec.new()
		other, _, _ := b.dynamic[i].PeekOrAdd(key, fresh)
		return cmp.Or(other, fresh)
	}
	return nil
}

// charge is what a request owes one bucket. The limit is nil for the default bucket.
type charge struct {
	bucket *bucket
	limit  *descriptor.Limit
	hits   int
}

// decision is the outcome for a request. Its charge is the one that was refused, or else the first, and may be empty.
type decision struct {
	charge
	refused  bool
	shadowed bool // a bucket in shadow mode would have refused
}

// decide takes from the slowest bucket first, and stops at the first that refuses. A dry run takes nothing.
func (b *buckets) decide(info *stream.Info, limits []*descriptor.Limit, dry bool) (d decision) {
	charges := make([]charge, 0, 8)
	for _, limit := range limits {
		described := limit.Describe(info)
		if described == nil {
			continue
		}
		c := charge{b.find(described.GetEntries(), dry), limit, int(config.Or(described.GetHitsAddend(), 1))}
		if described.GetIsNegativeHits() {
			c.hits = -c.hits
		}
		if c.bucket != nil {
			charges = append(charges, c)
		}
	}
	slices.SortStableFunc(charges, func(a, b charge) int { return cmp.Compare(a.bucket.rate, b.bucket.rate) })
	if b.fallback != nil && (b.plan.always || len(charges) == 0) {
		charges = append(charges, charge{bucket: b.fallback, hits: 1})
	}
	if len(charges) > 0 {
		d.charge = charges[0]
	}
	for _, c := range charges {
		switch {
		case dry && c.bucket.has(c.hits), !dry && c.bucket.take(c.hits):
		case c.bucket.shadow:
			d.shadowed = true
		default:
			return decision{charge: c, refused: true}
		}
	}
	return d
}
