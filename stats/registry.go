// Package stats lets an extension keep statistics, which its server shows beside its own.
//
// A statistic is declared by its name, in which each {label} stands for a value that is given with it:
//
//	denied := scope.Counter("http.{envoy_http_conn_manager_prefix}.quota.denied", prefix)
//
// The admin page /stats shows that as "http.ingress.quota.denied". Prometheus gets the name without those parts, as
// envoy_http_quota_denied{envoy_http_conn_manager_prefix="ingress"}. Text from configuration or clients belongs in the
// values, never in the name.
package stats

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Kind is the type of a statistic.
type Kind uint8

// The kinds of statistic.
const (
	KindCounter Kind = iota
	KindGauge
	KindHistogram
)

// Registry holds the statistics of one server's extensions. The zero value is empty, and it suits any goroutine.
type Registry struct {
	mu       sync.Mutex
	families map[string]*family
}

// family is the series of one name.
type family struct {
	name   string
	kind   Kind
	parts  []string
	labels []string
	series map[string]*series // by their joined values
}

// series uses the field that its family's kind says.
type series struct {
	family    *family
	id        string
	values    []string
	scopes    int
	counter   atomic.Uint64
	gauge     atomic.Int64
	histogram Histogram
}

// Scope holds statistics for one owner, such as a filter. Scopes that ask for the same name and values share the statistic,
// so it outlives an update of the configuration; it goes when the last of them closes.
//
// A Scope suits any goroutine. Asking takes a lock, so keep the result. It panics on a fault of the program: a malformed
// name, a wrong number of values, or a name that is in use as another kind.
type Scope struct {
	registry *Registry
	held     map[*series]struct{} // nil once closed; under the registry's lock
}

// NewScope returns an empty scope. With a nil Registry its statistics work, but are shown nowhere.
func (r *Registry) NewScope() *Scope {
	if r == nil {
		r = new(Registry)
	}
	return &Scope{registry: r, held: map[*series]struct{}{}}
}

// Counter returns a statistic that only grows.
func (s *Scope) Counter(name string, values ...string) *atomic.Uint64 {
	return &s.series(name, KindCounter, values).counter
}

// Gauge returns a statistic that goes up and down. A negative value is shown as 0.
func (s *Scope) Gauge(name string, values ...string) *atomic.Int64 {
	return &s.series(name, KindGauge, values).gauge
}

// Histogram returns a distribution, which is shown once it has a value.
func (s *Scope) Histogram(name string, values ...string) *Histogram {
	return &s.series(name, KindHistogram, values).histogram
}

func (s *Scope) series(name string, kind Kind, values []string) *series {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.held == nil {
		return new(series)
	}
	f := r.families[name]
	if f == nil {
		f = newFamily(name, kind)
	}
	if f.kind != kind {
		panic(fmt.Sprintf("stats: %q is in use as another kind of statistic", name))
	}
	if len(values) != len(f.labels) {
		panic(fmt.Sprintf("stats: %q takes %d values, not %d", name, len(f.labels), len(values)))
	}
	if r.families == nil {
		r.families = map[string]*family{}
	}
	r.families[name] = f

	id := fmt.Sprintf("%q", values)
	found := f.series[id]
	if found == nil {
		found = &series{family: f, id: id, values: slices.Clone(values)}
		f.series[id] = found
	}
	if _, held := s.held[found]; !held {
		s.held[found] = struct{}{}
		found.scopes++
	}
	return found
}

var label = regexp.MustCompile(`\{([A-Za-z_][A-Za-z0-9_]*)\}`)

func newFamily(name string, kind Kind) *family {
	f := &family{name: name, kind: kind, parts: label.Split(name, -1), series: map[string]*series{}}
	for _, m := range label.FindAllStringSubmatch(name, -1) {
		if slices.Contains(f.labels, m[1]) {
			panic(fmt.Sprintf("stats: %q has the label %s twice", name, m[1]))
		}
		f.labels = append(f.labels, m[1])
	}
	if text := strings.Join(f.parts, ""); text == "" || strings.ContainsAny(text, "{}") {
		panic(fmt.Sprintf("stats: %q is not a name, with each label as {a_word}", name))
	}
	return f
}

// Close gives up the scope's statistics. They, and any asked for later, stay safe to use.
func (s *Scope) Close() {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	for held := range s.held {
		held.scopes--
		if held.scopes > 0 {
			continue
		}
		delete(held.family.series, held.id)
		if len(held.family.series) == 0 {
			delete(r.families, held.family.name)
		}
	}
	s.held = nil
}

// Family is a snapshot of the statistics of one name. Its slices must not be changed.
type Family struct {
	Kind   Kind
	Parts  []string // the texts of the name before, between and after its labels
	Labels []string
	Series []Series
}

// Series is one statistic of a [Family].
type Series struct {
	Values    []string // of the labels
	Number    uint64   // of a counter or gauge
	Histogram *Histogram
}

// Snapshot returns every statistic, in no order.
func (r *Registry) Snapshot() []Family {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]Family, 0, len(r.families))
	for _, f := range r.families {
		list := make([]Series, 0, len(f.series))
		for _, s := range f.series {
			list = append(list, Series{s.values, s.counter.Load() + uint64(max(0, s.gauge.Load())), &s.histogram})
		}
		all = append(all, Family{f.kind, f.parts, f.labels, list})
	}
	return all
}
