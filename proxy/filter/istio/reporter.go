package istio

import (
	"cmp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/stats"
)

const (
	// maxLabelSets is how many sets of labels a reporter keeps before it leaves out what peers choose.
	maxLabelSets = 10_000
	// staleMinutes is how long a set must have gone unused before it gives way to a new one.
	staleMinutes = 60
)

// reporter keeps the metrics of all the filters of a server that are configured alike.
type reporter struct {
	overrides
	role         role
	hostFallback bool
	self         workload
	registry     *stats.Registry
	scope        *stats.Scope // of what has no set of labels
	overflows    *atomic.Uint64

	mu    sync.RWMutex
	sets  map[traits]*series
	swept int64 // the minute in which stale sets were last dropped
}

// series is the statistics of one set of labels. Only those of its protocol are set.
type series struct {
	counters   [receivedBytes + 1]*atomic.Uint64
	histograms [responseBytes + 1]*stats.Histogram

	scope       *stats.Scope
	used        atomic.Int64 // the minute of its last use
	connections atomic.Int64 // that are open, and count into it
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// use notes a use. Most only read, so that requests do not contend.
func (s *series) use(now time.Time) {
	if minute := minuteOf(now); s.used.Load() < minute {
		s.used.Store(minute)
	}
}

func (r *reporter) series(t traits, now time.Time) *series {
	t.authority, t.principal = clip(t.authority), clip(t.principal)
	r.mu.RLock()
	s, full := r.sets[t], len(r.sets) >= maxLabelSets && r.swept == minuteOf(now)
	if s != nil {
		s.use(now) // under the lock, or it might be dropped first
	}
	r.mu.RUnlock()
	if s == nil && (!full || t.overflowed) {
		s = r.add(t, now)
	}
	if s == nil {
		r.overflows.Add(1)
		return r.series(t.withoutPeers(), now)
	}
	return s
}

// add returns nil if there is no room for another set.
func (r *reporter) add(t traits, now time.Time) *series {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sets[t]
	if s == nil {
		if !t.overflowed && !r.makeRoom(minuteOf(now)) {
			return nil
		}
		t.authority = strings.Clone(t.authority) // or it would hold on to the whole head of a request
		s = r.declare(t)
		r.sets[t] = s
	}
	s.use(now)
	return s
}

// makeRoom reports whether another set fits. At the limit it drops the stale ones, at most once a minute.
func (r *reporter) makeRoom(minute int64) bool {
	if len(r.sets) >= maxLabelSets && r.swept != minute {
		r.swept = minute
		for t, s := range r.sets {
			if s.connections.Load() == 0 && minute-s.used.Load() > staleMinutes {
				s.scope.Close()
				delete(r.sets, t)
			}
		}
	}
	return len(r.sets) < maxLabelSets
}

func (r *reporter) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.sets {
		s.scope.Close()
	}
	r.scope.Close()
}

func (r *reporter) declare(t traits) *series {
	s, standard, dimensions := &series{scope: r.registry.NewScope()}, r.labels(&t), strings.Split(t.dimensions, "\x00")
	from, to := requests, responseBytes
	switch t.protocol {
	case "grpc":
		to = responseMessages
	case "tcp":
		from, to = opened, receivedBytes
	}
	for i := from; i <= to; i++ {
		m, scope := &r.metrics[i], s.scope
		if m.dropped {
			scope = (*stats.Registry)(nil).NewScope()
		}
		name, values := "istiocustom.istio_"+m.name, make([]string, len(m.labels))
		for j, l := range m.labels {
			name += ".{" + l.name + "}"
			switch {
			case l.expression < 0:
				values[j] = standard[l.name]
			case t.overflowed:
				values[j] = overflow
			default:
				values[j] = dimensions[l.expression]
			}
			values[j] = strings.ToValidUTF8(clip(values[j]), "?")
		}
		if duration <= i && i <= responseBytes {
			s.histograms[i] = scope.Histogram(name, values...)
		} else {
			s.counters[i] = scope.Counter(name, values...)
		}
	}
	return s
}

func (r *reporter) declareBuild(version string) {
	r.scope.Gauge("istiocustom.istio_build.{component}.{tag}", "proxy", cmp.Or(version, unknown)).Store(1)
}
