package tracing

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	clientKey  = "tracing.client_enabled"
	randomKey  = "tracing.random_sampling"
	overallKey = "tracing.global_enabled"

	uuidLength = 36
	reasonAt   = 14 // where a UUID has its version
)

// reason is why a request is sampled. It indexes reasonDigits.
type reason int

const (
	untraced reason = iota
	byChance
	byService
	byClient
)

// reasonDigits are what Envoy puts in place of the version of a request's ID.
const reasonDigits = "49ab"

type counters struct {
	byReason    [len(reasonDigits)]*atomic.Uint64
	healthCheck *atomic.Uint64
}

func newCounters(fc *lds.FilterContext, prefix string) (c counters) {
	for why, name := range [...]string{untraced: "not_traceable", byChance: "random_sampling", byService: "service_forced", byClient: "client_enabled"} {
		c.byReason[why] = fc.Counter("http", prefix, "tracing."+name)
	}
	c.healthCheck = fc.Counter("http", prefix, "tracing.health_check")
	return c
}

// choose makes the connection manager's own decision, and notes it in the request's ID. Barred says that overall_sampling
// has ruled the request out.
func (c *Config) choose(s *settings, info *stream.Info, edge bool, set SetHeader) (why reason, barred bool) {
	h := info.Request.Header
	id, packed := first(h, "X-Request-Id"), untraced
	packs := c.packsReason && len(id) == uuidLength && id[reasonAt-1] == '-'
	if packs {
		packed = reason(max(strings.IndexByte(reasonDigits, id[reasonAt]), 0))
	}
	draw := rand.N(config.Always)
	if n, ok := info.RequestNumber(); ok && c.byRequestID {
		draw = config.Chance(n%10000*100 + n/10000%100) // in steps of 0.01%, it chooses what Envoy does
	}

	barred = draw >= c.runtime.Chance(overallKey, s.overall)
	switch {
	case barred:
	case packed != untraced && !edge:
		why = packed
	case h["X-Client-Trace-Id"] != nil && c.runtime.Chance(clientKey, s.client).Hit():
		why = byClient
	case h["X-Envoy-Force-Trace"] != nil:
		why = byService
	case draw < c.randomChance(s):
		why = byChance
	}
	if packs && why != packed {
		set(h, "X-Request-Id", id[:reasonAt]+reasonDigits[why:why+1]+id[reasonAt+1:])
	}
	return why, barred
}

// randomChance reads the one key whose whole number counts in ten thousandths.
func (c *Config) randomChance(s *settings) config.Chance {
	const unset = ^uint64(0)
	if n := c.runtime.Uint(randomKey, unset); n != unset {
		return config.Chance(min(n, 10000) * 100)
	}
	return c.runtime.Chance(randomKey, s.random)
}
