package lb

import (
	"slices"
	"sync/atomic"
	"time"
)

// slowStart holds the ages of a list's hosts.
type slowStart struct {
	config           *slowStartConfig
	at               time.Time       // of the update
	ages             []time.Duration // then, by host; at most the window
	oldest, youngest time.Duration
	over             atomic.Bool // set once every host is past the window, so that picks stop reading the clock
}

// newSlowStart returns nil if no host is in slow start.
func newSlowStart[H Host](c *cluster[H], s selection) *slowStart {
	config := &c.config.slowStart
	if config.window <= 0 {
		return nil
	}
	slow := &slowStart{config: config, at: time.Now(), ages: make([]time.Duration, len(s))}
	for n, i := range s {
		slow.ages[n] = config.window
		if m := &c.members[i]; m.Health == Healthy && !m.Since.IsZero() {
			slow.ages[n] = min(config.window, max(0, slow.at.Sub(m.Since)))
		}
	}
	slow.oldest, slow.youngest = slices.Max(slow.ages), slices.Min(slow.ages)
	if slow.youngest == config.window {
		return nil
	}
	return slow
}

// warmth is slow start at one moment. The zero value is for hosts that are all past it.
type warmth struct {
	slow    *slowStart
	elapsed time.Duration // since the update
	top     float64       // the oldest host's factor
}

func (s *slowStart) now() warmth {
	if s == nil || s.over.Load() {
		return warmth{}
	}
	elapsed := time.Since(s.at)
	if elapsed >= s.config.window-s.youngest {
		s.over.Store(true)
		return warmth{}
	}
	top := s.config.factor(s.oldest, elapsed)
	if top == 0 { // a tiny aggression can round every weight down to nothing
		return warmth{}
	}
	return warmth{s, elapsed, top}
}

// of returns the factor on the weight of host i, relative to the oldest host's.
func (w warmth) of(i int) float64 {
	if w.slow == nil {
		return 1
	}
	return w.slow.config.factor(w.slow.ages[i], w.elapsed) / w.top
}

func (c *slowStartConfig) factor(age, elapsed time.Duration) float64 {
	if elapsed >= c.window-age {
		return 1
	}
	progress := min(1, float64(max(time.Millisecond, age+elapsed))/float64(c.window))
	return max(c.minWeight, power(progress, 1/c.aggression))
}
