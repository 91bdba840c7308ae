package warm

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/xds"
)

// ErrRemoved is the last error of a resource that the control plane removed while it was in use.
var ErrRemoved = errors.New("the control plane removed it, or does not have it")

// FeedOptions describes a kind of named resource.
type FeedOptions[T any] struct {
	Kind    string // for notices, such as "route table"
	Service string // such as "EDS"
	Message protoreflect.MessageDescriptor
	// Decode runs off the loop, in parallel. The resource is rejected if r has an error afterwards.
	Decode func(wire []byte, r config.Report) T
	// Closed, if set, gives the value that stands in for a resource for which there is no room, or whose source has sent
	// more than can be read. Its users must report the lack, and close.
	Closed func(lack error) T
	// Guards, if set, limits Closed to the names whose present value it is true of. That is zero if there is none.
	Guards func(T) bool
	// Verdict, if set, gives that of a value which [Use.Apply] has taken. It may return nil.
	Verdict func(T) *Verdict
	// MaxAge, if set and not 0, is how long after its last arrival a held value may be given to a new user.
	MaxAge func(T) time.Duration
	// Repeat also applies a value that the control plane sent again unchanged.
	Repeat bool
	// Forget drops a value that the control plane removes, and calls [Use.Removed]. Otherwise it goes on serving.
	Forget bool
}

// Feed follows the named resources of one type, from any number of sources. It subscribes to a name while something
// uses it, and holds its last good value for all its users. It needs no Close: its subscriptions end with their users.
type Feed[T any] struct {
	env     *Env
	opts    FeedOptions[T]
	streams map[string]*stream[T] // by the source's key

	newGrouping func(*stream[T]) grouping[T] // nil unless the names are collections
}

// NewFeed returns a feed with no users. It suits any goroutine.
func NewFeed[T any](env *Env, opts FeedOptions[T]) *Feed[T] {
	return &Feed[T]{env: env, opts: opts, streams: map[string]*stream[T]{}}
}

// Resource describes a named resource in use. It suits any goroutine.
type Resource struct {
	Name string
	Wire []byte // the last good version; nil if none has come
	Err  error  // why the latest version was rejected, or ErrRemoved; nil after a good one
	Counters
}

// All yields every resource in use, in no order.
//
//go:noinline
func (f *Feed[T]) All() iter.Seq[Resource] {
	return func(yield func(Resource) bool) {
		for _, s := range f.streams {
			for _, e := range s.entries {
				if len(e.users) > 0 && !yield(e.describe()) {
					return
				}
			}
		}
	}
}

// Sorted lists every resource in use, by name.
func (f *Feed[T]) Sorted() []Resource {
	all := slices.Collect(f.All())
	order.Sort(all, func(a, b Resource) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// stream is a feed's subscription to one source.
type stream[T any] struct {
	watch
	feed     *Feed[T]
	ref      source.Ref
	entries  map[string]*entry[T]
	touched  []*entry[T] // gained a first user or lost the last in this batch
	asked    time.Time   // when it last subscribed to a name
	failures uint32
	grouping grouping[T] // may be nil
}

// entry is one name. Its value is set when its state has a Wire.
type entry[T any] struct {
	state      Resource
	stream     *stream[T]
	value      T
	subscribed bool
	users      []*Usage[T]
	firstUser  [1]*Usage[T] // spares most entries an allocation for users
}

// hold replaces the value.
func (e *entry[T]) hold(r Resource, value T) {
	e.stream.feed.env.held += len(r.Wire) - len(e.state.Wire)
	e.state, e.value = r, value
}

func (e *entry[T]) describe() Resource {
	r := e.state
	r.Failure = e.stream.failures
	return r
}

// join adds a user to the entry of a name.
func (f *Feed[T]) join(ref source.Ref, name string, u *Usage[T]) *entry[T] {
	s := f.streams[ref.Key()]
	if s == nil {
		s = &stream[T]{feed: f, ref: ref, entries: map[string]*entry[T]{}}
		s.onTooLarge = s.tooLarge
		if f.newGrouping != nil {
			s.grouping = f.newGrouping(s)
		}
		f.streams[ref.Key()] = s
	}
	e := s.entries[name]
	if e == nil {
		e = &entry[T]{state: Resource{Name: name}, stream: s}
		e.users = e.firstUser[:0]
		s.entries[name] = e
		s.touch(e)
		if s.grouping != nil {
			s.grouping.joined(e)
		}
	}
	u.slot, e.users = int32(len(e.users)), append(e.users, u)
	if cap(e.users) > len(e.firstUser) {
		e.firstUser[0] = nil // they have moved, and this copy would keep a version alive
	}
	return e
}

// leave takes constant time, since every cluster of a mesh may share one secret.
func (e *entry[T]) leave(u *Usage[T]) {
	last := len(e.users) - 1
	e.users[u.slot] = e.users[last]
	e.users[u.slot].slot = u.slot
	e.users[last], e.users = nil, e.users[:last]
	if u.verdict != nil {
		e.stream.feed.env.reconsider(e)
	}
	if last == 0 {
		e.stream.touch(e)
	}
}

func (s *stream[T]) touch(e *entry[T]) {
	if s.touched == nil {
		s.feed.env.Loop.At(loop.Subscribe, s.flush)
	}
	s.touched = append(s.touched, e)
}

// flush turns one batch's changes of interest into one change of the subscription.
func (s *stream[T]) flush() {
	var drop []string
	add := make([]string, 0, len(s.touched))
	for _, e := range s.touched {
		switch used := len(e.users) > 0; {
		case used && !e.subscribed:
			add, e.subscribed = append(add, e.state.Name), true
		case !used:
			e.hold(Resource{Name: e.state.Name}, *new(T))
			delete(s.entries, e.state.Name)
			if s.grouping != nil {
				s.grouping.left(e)
			}
			if e.subscribed {
				drop, e.subscribed = append(drop, e.state.Name), false
			}
		}
	}
	s.touched = nil
	if len(add) > 0 {
		s.asked = time.Now()
	}
	switch f := s.feed; {
	case len(s.entries) == 0:
		s.close()
		if s.grouping != nil {
			s.grouping.close()
		}
		delete(f.streams, s.ref.Key())
	case s.sub == nil:
		s.subscribe(add)
	case s.grouping == nil || !s.grouping.wildcard():
		if len(add) > 0 {
			s.sub.Subscribe(add...)
		}
		if len(drop) > 0 {
			s.sub.Unsubscribe(drop...)
		}
	}
}

// subscribe opens the watch, given the names that are new in this batch.
func (s *stream[T]) subscribe(names []string) {
	if len(names) < len(s.entries) { // an earlier attempt has failed
		names = slices.Sorted(maps.Keys(s.entries))
	}
	opts, onUpdate := xds.WatchOptions[[]byte]{Names: names}, s.update
	if g := s.grouping; g != nil {
		onUpdate = g.update
		if g.wildcard() {
			opts = xds.WatchOptions[[]byte]{Wildcard: true}
		}
	}
	if err := s.open(s.feed.env, s.ref, s.feed.opts.Message, opts, onUpdate, s.failed); err != nil {
		s.failed("", err, true)
	}
}

// failed handles an error that came instead of an update.
func (s *stream[T]) failed(name string, err error, final bool) {
	if name != "" {
		if e := s.entries[name]; e != nil {
			e.reject(err)
		} else if s.grouping != nil && s.entries[s.grouping.collectionOf(name)] != nil {
			s.entries[s.grouping.collectionOf(name)].refuse(name, err)
		}
		return
	}
	s.failures++
	// A response that cannot be read says nothing of the names that it may have held, so their waits go on. A file
	// holds them all.
	if final && (s.ref.File || s.sub == nil) {
		for _, e := range s.entries {
			e.fail(err)
		}
	}
}

func (e *entry[T]) reject(err error) {
	e.state.Rejected++
	if isApplied(err) {
		e.state.Err = err
	} else {
		e.fail(err)
	}
}

// rejectLate NACKs a value whose update has been answered.
func (e *entry[T]) rejectLate(err error) {
	if sub := e.stream.sub; sub != nil {
		e.reject(err)
		sub.Reject(e.state.Name, lateRefusal{refusal(e.state.Name, err)})
	}
}

// fail ends the waits of users that have no value. Those with one keep it.
func (e *entry[T]) fail(err error) {
	e.state.Err = err
	for _, u := range e.users {
		if !u.preparing() { // else it may be about to take one, and will say
			u.missed(err)
		}
	}
}
