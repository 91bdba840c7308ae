package main

import (
	"context"
	"math/rand/v2"
	"net/http"

	"github.com/hearth/hearth/bench/internal/report"
)

// sampling says how the CPU of a request is sampled. Contenders take turns, since a shared machine's speed drifts, and each one's
// nth sample covers the same span of time.
type sampling struct {
	samples  int
	turns    int // in a sample
	requests int // in a turn
}

// usualSampling is what the flags ask for.
func (s *suite) usualSampling() sampling {
	const turns = 10
	return sampling{samples: s.count, turns: turns, requests: max(s.requests/turns, 1)}
}

// takeTurns makes every sample of the steps that come from [sampling.step]. Their order is drawn anew for each round, so that
// none always finds the caches or the collector as the same other has left them.
func (s *suite) takeTurns(ctx context.Context, plan sampling, steps ...func() error) error {
	return s.repeat(ctx, report.Grouped(plan.requests)+" requests", plan.samples*plan.turns, func() error {
		for _, i := range rand.Perm(len(steps)) {
			if err := steps[i](); err != nil {
				return err
			}
		}
		return nil
	})
}

// step returns one contender's turn, which begins with a warm-up.
func (p sampling) step(ctx context.Context, transport http.RoundTripper, address string, measure func(func() error) (cost, error), samples *[]float64) func() error {
	taken := 0
	return func() error {
		if err := drive(ctx, transport, address, p.requests/10); err != nil {
			return err
		}
		if taken%p.turns == 0 {
			*samples = append(*samples, 0)
		}
		taken++
		c, err := measure(func() error { return drive(ctx, transport, address, p.requests) })
		(*samples)[len(*samples)-1] += c.cpu / float64(p.requests*p.turns)
		return err
	}
}
