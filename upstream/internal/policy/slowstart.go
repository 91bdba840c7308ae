package policy

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// slowStartMessage is the older or the typed SlowStartConfig.
type slowStartMessage interface {
	GetSlowStartWindow() *durationpb.Duration
	GetAggression() *corev3.RuntimeDouble
	GetMinWeightPercent() *typev3.Percent
}

type slowStartConfig struct {
	window     time.Duration // 0 for none
	aggression tunable
	minWeight  float64 // 0 to 1
}

func parseSlowStart(m slowStartMessage, r config.Report) slowStartConfig {
	c := slowStartConfig{
		window:     r.Duration("slow_start_config.slow_start_window", m.GetSlowStartWindow(), 0),
		aggression: newTunable(m.GetAggression(), 1, r),
		minWeight:  math.Trunc(config.Or(m.GetMinWeightPercent(), 10.0)) / 100,
	}
	if math.IsNaN(c.minWeight) { // validation lets it through
		r.Invalid("slow_start_config.min_weight_percent", "must be a number")
	}
	if !(c.aggression.value > 0) {
		r.Ignore("slow_start_config.aggression", "an aggression that is not above 0 counts as 1")
	}
	return c
}

// slowStart holds the ages of a list's hosts.
type slowStart struct {
	window              time.Duration
	exponent, minWeight float64
	at                  time.Time       // when the picker was made
	ages                []time.Duration // then, by host; at most the window
	oldest, youngest    time.Duration
	over                atomic.Bool // set once every host is past the window, so that picks stop reading the clock
}

// newSlowStart returns nil if no host is in slow start.
func newSlowStart(c slowStartConfig, o extension.Offer) *slowStart {
	if c.window <= 0 {
		return nil
	}
	s := &slowStart{window: c.window, exponent: 1, minWeight: c.minWeight, at: time.Now(), ages: make([]time.Duration, o.Hosts.Len())}
	if aggression := c.aggression.load(); aggression > 0 {
		s.exponent = 1 / aggression
	}
	for i, host := range o.Candidates {
		s.ages[i] = c.window
		if !host.Since.IsZero() {
			s.ages[i] = min(c.window, max(0, s.at.Sub(host.Since)))
		}
	}
	s.oldest, s.youngest = slices.Max(s.ages), slices.Min(s.ages)
	if s.youngest == c.window {
		return nil
	}
	return s
}

// warmth is slow start at one moment. The zero value is for hosts that are all past it.
type warmth struct {
	slow    *slowStart
	elapsed time.Duration // since the picker was made
	top     float64       // the oldest host's factor
}

func (s *slowStart) now() warmth {
	if s == nil || s.over.Load() {
		return warmth{}
	}
	elapsed := time.Since(s.at)
	if elapsed >= s.window-s.youngest {
		s.over.Store(true)
		return warmth{}
	}
	top := s.factor(s.oldest, elapsed)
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
	return w.slow.factor(w.slow.ages[i], w.elapsed) / w.top
}

func (s *slowStart) factor(age, elapsed time.Duration) float64 {
	if elapsed >= s.window-age {
		return 1
	}
	progress := min(1, float64(max(time.Millisecond, age+elapsed))/float64(s.window))
	return max(s.minWeight, power(progress, s.exponent))
}
