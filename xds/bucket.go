package xds

import "time"

// bucket is a token bucket. With no rate it never runs out.
type bucket struct {
	rate, size, tokens float64
	filled             time.Time
	waiting            bool // the request at the front has been counted as delayed
}

// next is when there will be a token.
func (b *bucket) next(now time.Time) time.Time {
	if b.rate == 0 {
		return now
	}
	if now.After(b.filled) {
		b.tokens, b.filled = min(b.size, b.tokens+b.rate*now.Sub(b.filled).Seconds()), now
	}
	const hour = 3600
	return now.Add(time.Duration(min(max(0, 1-b.tokens)/b.rate, hour) * float64(time.Second)))
}

func (b *bucket) take() { b.tokens, b.waiting = b.tokens-1, false }
