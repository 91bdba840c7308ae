// Package backoff is the one exponential back-off with full jitter, as Envoy has it.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy bounds the waits between attempts. The zero Policy never waits.
type Policy struct{ Base, Max time.Duration }

// Delay returns the wait before a retry, the first being 1. It is uniform below a ceiling that starts at Base, and doubles
// with each retry up to Max.
func (p Policy) Delay(retry int) time.Duration {
	ceiling := min(p.Base, p.Max)
	if ceiling <= 0 {
		return 0
	}
	for ; retry > 1 && ceiling < p.Max; retry-- {
		ceiling += min(ceiling, p.Max-ceiling)
	}
	return rand.N(ceiling)
}

// Sleep waits for d, and reports whether ctx has lasted.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
