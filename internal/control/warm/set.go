package warm

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/proto/packed"
)

// Driver builds and runs the versions of one kind of resource. V is a pointer, and nil stands for none.
//
// Each non-nil V from Build ends in exactly one of three ways: Discard, Remove, or as the old of a successful Activate.
type Driver[V any] interface {
	// Build decodes and checks a resource, and starts nothing. It runs off the loop, in parallel. The resource is
	// rejected unless r is usable afterwards. If r has closed parts, the value must let no traffic through them.
	Build(name string, wire []byte, r config.Report) V
	// Admit takes what v must hold while it warms, declares its waits on c, and names its phase. Active and warming
	// are the name's present versions; on success the warming one is then discarded. On an error both stay.
	Admit(c *Candidate, v, active, warming V, static bool) (initmgr.Phase, error)
	// Activate puts v in service in place of old, and retires old. On an error old must go on serving, and v is
	// discarded and rejected.
	Activate(v, old V) error
	// Discard releases a version that never served.
	Discard(v V)
	// Remove retires a serving version that has no successor.
	Remove(v V)
}

// Closer is a [Driver] whose resources close when there is no room for their update.
type Closer[V any] interface {
	// BuildClosed is Build for a resource that is refused for the lack in r, and must cost little. The value becomes
	// [Pair.Refused].
	BuildClosed(name string, wire []byte, r config.Report) V
}

// SetOptions describes a kind of resource.
type SetOptions struct {
	Kind    string // "cluster" or "listener"
	Service string // "CDS" or "LDS"
	Message protoreflect.MessageDescriptor
	Fetch   initmgr.Phase // the phase of the first response
	// RemoveFirst applies an update's removals before its additions, so that a new listener can take over an address.
	// Otherwise they follow the activation of whatever in the update is warm at once.
	RemoveFirst bool
	// OnRejection, if set, is told on the loop why a name's latest version was NACKed, and with nil when that is over.
	OnRejection func(name string, cause error)
}

// Version is one accepted configuration of a name.
type Version[V any] struct {
	Value   V
	Wire    packed.Bytes // the encoded resource; never changed, but replaced by an equal one
	Version string
	Updated time.Time

	candidate Candidate
	verdict   *Verdict
}

// Totals counts a set's changes.
type Totals struct{ Added, Modified, Removed uint64 }

// Set holds the active and the warming version of every cluster, or of every listener.
//
// Call AddStatic for the bootstrap's resources, then Start and, if there is a source, Subscribe, all before
// [Env.Start]. Close ends it.
type Set[V any] struct {
	env      *Env
	opts     SetOptions
	driver   Driver[V]
	pairs    map[string]*Pair[V]
	statics  []static[V] // built, but not yet admitted
	totals   Totals
	stream   *wildcard  // nil without a source
	demands  *Demands   // nil unless resources can be asked for
	updating sync.Mutex // held for one update of any of its subscriptions
	buffers  sync.Pool  // of *buffers
	closed   bool
}

type static[V any] struct {
	name    string
	version *Version[V]
}

// NewSet returns an empty set. It suits any goroutine.
func NewSet[V any](env *Env, opts SetOptions, driver Driver[V]) *Set[V] {
	return &Set[V]{env: env, opts: opts, driver: driver, pairs: map[string]*Pair[V]{}}
}

// AddStatic builds a resource of the bootstrap and adds its findings to r. It starts nothing, so it also serves to
// validate. Call it off the loop, from one goroutine, before Start.
func (s *Set[V]) AddStatic(name string, wire []byte, r config.Report) {
	if s.pairs[name] != nil {
		r.Invalid("name", "there is another %s named %q", s.opts.Kind, name)
	}
	s.pairs[name] = &Pair[V]{Name: name, Static: true, set: s}
	own := r.Fork()
	v := &Version[V]{Value: s.driver.Build(name, wire, own), Updated: time.Now()}
	v.rebind(packed.Of(wire))
	v.verdict, _ = Judge(own) // a fault is in r, and the caller does not start
	r.Merge(own)
	s.statics = append(s.statics, static[V]{name, v})
}

// Start admits the static resources, and stops at the first that fails.
func (s *Set[V]) Start() error {
	for len(s.statics) > 0 {
		next := s.statics[0]
		s.statics = s.statics[1:]
		if err := s.pairs[next.name].admit(next.version); err != nil {
			return s.pairs[next.name].named(err)
		}
	}
	s.statics = nil
	return nil
}

// Get returns the pair of a name, or nil.
func (s *Set[V]) Get(name string) *Pair[V] { return s.pairs[name] }

// Has reports whether a name is static, active, warming or withheld, as it then would be in Envoy. Call it off the loop.
func (s *Set[V]) Has(name string) (has bool) {
	s.env.Loop.Do(func() {
		p := s.pairs[name]
		has = p != nil && (p.Static || p.Active != nil || p.Warming != nil || p.Withheld != nil)
	})
	return has
}

// Len counts the pairs.
func (s *Set[V]) Len() int { return len(s.pairs) }

// All yields every pair, in no order.
func (s *Set[V]) All() iter.Seq[*Pair[V]] { return maps.Values(s.pairs) }

// Sorted lists every pair, by name.
func (s *Set[V]) Sorted() []*Pair[V] {
	all := slices.Collect(s.All())
	order.Sort(all, func(a, b *Pair[V]) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Totals counts the names added, modified and removed so far.
func (s *Set[V]) Totals() Totals { return s.totals }

// Evict takes the active version of a dynamic name out of service, and rejects it. It is for a listener that turns out
// to be unable to listen when start-up ends.
func (s *Set[V]) Evict(name string, err error) {
	if p := s.pairs[name]; p != nil && p.Active != nil {
		v := p.Active
		p.retire()
		p.fail(v, err)
	}
}

// Close ends the subscription, discards every warming version and removes every active one.
func (s *Set[V]) Close() {
	if s.closed {
		return
	}
	s.Freeze()
	for _, st := range s.statics {
		s.discard(st.version.Value)
	}
	for _, p := range s.pairs {
		p.cancelWarming()
		p.forgive()
		p.retire()
	}
	s.statics, s.pairs, s.closed = nil, map[string]*Pair[V]{}, true
}

func (s *Set[V]) discard(v V) {
	if !isNone(v) {
		s.driver.Discard(v)
	}
}

// Rebinder is a driver's value that shares its encoding with the set. The bytes that it is built from are only lent.
type Rebinder interface {
	// Rebind gives it an encoding to keep: the first after Build, and later others of the same meaning.
	Rebind(wire packed.Bytes)
}

func bind[V any](value V, wire packed.Bytes) {
	if r, ok := any(value).(Rebinder); ok && !isNone(value) {
		r.Rebind(wire)
	}
}

// rebind lets go of the version's bytes for equal ones that the client keeps anyway.
func (v *Version[V]) rebind(wire packed.Bytes) {
	v.Wire = wire
	bind(v.Value, wire)
}

// isNone reports whether a driver's value is nil. V is not constrained to be comparable, or each set would be compiled apart.
func isNone[V any](v V) bool {
	var none V
	return any(v) == any(none)
}
