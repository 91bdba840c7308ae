package localratelimit

import (
	"math"
	"time"

	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"golang.org/x/time/rate"

	"github.com/hearth/hearth/config"
)

const minFillInterval = 50 * time.Millisecond

// bucketSpec is a TokenBucket. As in Envoy, tokens come evenly, and not in one lot for each interval.
type bucketSpec struct {
	size   int
	rate   rate.Limit
	shadow bool // it counts, but limits nothing
}

// newBucketSpec reads cfg, at which the report stands.
func newBucketSpec(cfg *typev3.TokenBucket, r config.Report) bucketSpec {
	interval := r.Duration("fill_interval", cfg.GetFillInterval(), 0)
	if cfg.GetMaxTokens() > 0 && interval < minFillInterval {
		r.Invalid("fill_interval", "must be at least %v", minFillInterval)
	}
	perFill := float64(config.Or(cfg.GetTokensPerFill(), 1))
	return bucketSpec{size: int(min(uint64(cfg.GetMaxTokens()), math.MaxInt)), rate: rate.Limit(perFill / max(interval, minFillInterval).Seconds())}
}

// bucket is full at first.
type bucket struct {
	bucketSpec
	tokens *rate.Limiter
}

func (s bucketSpec) new() *bucket { return &bucket{s, rate.NewLimiter(s.rate, s.size)} }

// take takes tokens if there are enough. A negative number gives tokens back.
func (b *bucket) take(n int) bool { return b.tokens.AllowN(time.Now(), n) }

// has reports whether take would succeed.
func (b *bucket) has(n int) bool { return b.tokens.Tokens() >= float64(n) }

// level returns the whole tokens that are left, and how long it is until there is one.
func (b *bucket) level() (remaining uint64, wait time.Duration) {
	tokens := b.tokens.Tokens()
	if tokens >= 1 {
		return uint64(tokens), 0
	}
	return 0, time.Duration(min((1-tokens)/float64(b.rate), config.Forever.Seconds()) * float64(time.Second))
}
