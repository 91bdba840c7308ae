package stats

import (
	"regexp"
	"sync/atomic"
)

// View is how a server shows its statistics: Envoy's stats_config, and the last reset of its counters. The zero value shows
// them as they are. Its fields must not change once it is in use.
type View struct {
	// Keep, if set, chooses statistics by Envoy's name.
	Keep func(name string) bool
	// Tags make labels out of parts of names.
	Tags []Tag
	// Default, if set, chooses which of Envoy's own labels are used. The value of any other stays in the name.
	Default func(label string) bool
	// Buckets, if set, gives a histogram's upper bounds, or nil for Envoy's.
	Buckets func(name string) []float64

	baseline atomic.Pointer[map[string]uint64]
}

// Tag is a label. A pattern's first group is taken out of the name, and its second, or else its first, is the value.
type Tag struct {
	Label   string
	Pattern *regexp.Regexp // nil for a label that every statistic has
	Value   string         // of such a label
}

// ResetCounters makes every counter read as 0 now.
func (v *View) ResetCounters(tables []Table) {
	baseline := map[string]uint64{}
	for _, g := range merge(tables) {
		for i := range g.objects {
			for _, s := range g.numbers {
				if n, _ := g.objects[i].number(&s); n > 0 && s.Kind == Counter {
					baseline[g.objects[i].prefix+s.Name] = n
				}
			}
		}
	}
	v.baseline.Store(&baseline)
}

// sinceReset takes a counter that is below its baseline to have begun again, with a new object of the same name.
func (v *View) sinceReset(o *object, s *statistic, n uint64) uint64 {
	if v == nil || n == 0 || s.Kind != Counter {
		return n
	}
	if baseline := v.baseline.Load(); baseline != nil {
		if base := (*baseline)[o.prefix+s.Name]; base <= n {
			return n - base
		}
	}
	return n
}

func (v *View) keeps(o *object, s *statistic) bool {
	return v == nil || v.Keep == nil || v.Keep(o.prefix+s.Name)
}

// plain reports whether Prometheus can have the tables as they are.
func (v *View) plain() bool {
	return v == nil || v.Keep == nil && v.Tags == nil && v.Default == nil && v.Buckets == nil && v.baseline.Load() == nil
}
