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
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/base/parallel"
	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/xds"
)

// CollectionOptions describes a kind of resource that comes in groups.
type CollectionOptions[M any] struct {
	Kind    string // of a collection, for notices
	Service string
	Message protoreflect.MessageDescriptor
	// Decode runs off the loop, in parallel. The member is rejected if r has an error afterwards.
	Decode func(wire []byte, r config.Report) M
	// Of, if set, names the collection of a member, and the subscription is a wildcard. Otherwise, and from a source with a
	// locator, collections are xdstp globs, which users name in canonical form.
	Of func(member string) string
	// Matching, if set beside Of, lists the fields that say which traffic a member gets. A member that has a lack, or for which
	// there is no room, then takes effect closed. Users must heed [Member.Lack] and [Members.Lack].
	Matching []protoreflect.Name
	// Verdict is [FeedOptions.Verdict].
	Verdict func(*Members[M]) *Verdict
}

// MemberErrors is how a user of a collection refuses some members, by name, and takes the rest. It is for the error of
// [Use.Apply] or the NACK of a [Verdict], and is nil if the map is empty. The user keeps a member's last good version itself.
// Those in taken have been applied all the same, with parts closed.
func MemberErrors(refused, taken map[string]error) error {
	if len(refused)+len(taken) == 0 {
		return nil
	}
	errs := memberErrors{}
	maps.Copy(errs, refused)
	for name, err := range taken {
		errs[name] = applied{err}
	}
	return applied{errs}
}

type memberErrors map[string]error

func (m memberErrors) Error() string {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(m)) {
		errs = append(errs, refusal(name, m[name]))
	}
	return errors.Join(errs...).Error()
}

// NewCollections returns a feed whose names are collections. A user waits for the first answer about its collection, which
// may say that it is empty, and then gets each change. Removed members are gone at once. It suits any goroutine.
func NewCollections[M any](env *Env, opts CollectionOptions[M]) *Feed[*Members[M]] {
	f := NewFeed(env, FeedOptions[*Members[M]]{Kind: opts.Kind, Service: opts.Service, Message: opts.Message, Verdict: opts.Verdict})
	serial := new(uint64)
	f.newGrouping = func(s *stream[*Members[M]]) grouping[*Members[M]] {
		return &collections[M]{stream: s, opts: opts, serial: serial, held: map[string]*Members[M]{}}
	}
	return f
}

// Values yields the value of each name in use that has one, in no order.
//
//go:noinline
func (f *Feed[T]) Values() iter.Seq2[Resource, T] {
	return func(yield func(Resource, T) bool) {
		for _, s := range f.streams {
			for _, e := range s.entries {
				if len(e.users) > 0 && e.state.Wire != nil && !yield(e.describe(), e.value) {
					return
				}
			}
		}
	}
}

// grouping stands between a stream and its entries, where those are collections.
type grouping[T any] interface {
	wildcard() bool
	collectionOf(name string) string
	update(update) error
	tooLarge(lack error)
	joined(*entry[T])
	left(*entry[T])
	close()
}

// collections is the grouping of one stream.
type collections[M any] struct {
	stream   *stream[*Members[M]]
	opts     CollectionOptions[M]
	serial   *uint64
	held     map[string]*Members[M] // under a wildcard also those that nothing uses, since they will not come again
	answered bool                   // the wildcard has been
	closed   bool
	lack     error // set from a response that is too large until the next
}

// hasValue stands for the Wire of a collection, which has no encoding of its own.
var hasValue = []byte{}

func (c *collections[M]) wildcard() bool { return c.opts.Of != nil && c.stream.ref.Collection() == "" }

func (c *collections[M]) collectionOf(name string) string {
	if c.wildcard() {
		return c.opts.Of(name)
	}
	return xdstp.Collection(name)
}

func (c *collections[M]) joined(e *entry[*Members[M]]) {
	if c.answered {
		e.value, e.state.Wire = c.members(e.state.Name), hasValue
	}
}

func (c *collections[M]) left(e *entry[*Members[M]]) {
	if m := c.held[e.state.Name]; m != nil && (!c.wildcard() || len(m.Pages) == 0) {
		c.drop(e.state.Name)
	}
}

func (c *collections[M]) close() {
	c.closed = true
	for name := range c.held {
		c.drop(name)
	}
}

func (c *collections[M]) drop(name string) {
	for m := range c.held[name].All() {
		c.stream.feed.env.held -= len(m.Wire)
	}
	delete(c.held, name)
}

func (c *collections[M]) members(name string) *Members[M] {
	if c.held[name] == nil {
		*c.serial++
		c.held[name] = &Members[M]{Serial: *c.serial, Lack: c.lack}
	}
	return c.held[name]
}

// gathering is one update on its way to the users of collections. Once it is decoded, only the loop touches it.
type gathering[M any] struct {
	of       *collections[M]
	arrivals []*Member[M]
	errs     map[string]error                 // by member
	changes  map[string]map[string]*Member[M] // by collection, for each that the update is about
	offers   map[*Usage[*Members[M]]]struct{}
	done     chan struct{} // closed when there are no offers left
	finished bool
}

// update runs on the watch's goroutine, in the same steps as [stream.update].
func (c *collections[M]) update(u update) error {
	env := c.stream.feed.env
	g := &gathering[M]{
		of: c, arrivals: make([]*Member[M], len(u.Changed)),
		errs: map[string]error{}, changes: map[string]map[string]*Member[M]{}, offers: map[*Usage[*Members[M]]]struct{}{},
	}
	errs, now := make([]error, len(u.Changed)), time.Now()
	parallel.For(len(u.Changed), func(i int) {
		res, r := u.Changed[i], env.Rules.Fork()
		g.arrivals[i] = &Member[M]{Name: res.Name, Version: cmp.Or(res.Version, u.Version), Value: c.opts.Decode(res.Value, r), Wire: res.Value, Updated: now}
		errs[i] = r.Err()
		if errs[i] != nil && r.Valid() {
			g.arrivals[i], errs[i] = c.standIn(g.arrivals[i], errs[i])
		}
		if errs[i] == nil {
			env.Ignored.Note(c.opts.Service, res.Name, r.Ignored())
		}
	})
	for i, err := range errs {
		if err != nil {
			g.errs[g.arrivals[i].Name] = err
		}
	}

	answer := ErrClosed
	var done <-chan struct{}
	env.Loop.Do(func() {
		if c.closed {
			return
		}
		g.apply(u, now)
		if len(g.offers) == 0 {
			answer = g.finish()
			return
		}
		g.done = make(chan struct{})
		done = g.done
	})
	if done != nil {
		env.awaitUsers(done)
		env.Loop.Do(func() { answer = g.finish() })
	}
	return answer
}

// awaitUsers gives users that prepare off the loop a limited time to answer. What is still being prepared then is
// acknowledged, and rejected later if it fails.
func (e *Env) awaitUsers(answered <-chan struct{}) {
	limit := time.NewTimer(guard.Limit)
	defer limit.Stop()
	select {
	case <-answered:
	case <-limit.C:
	case <-e.Loop.Done():
	}
}

func (g *gathering[M]) apply(u update, now time.Time) {
	s, env := g.of.stream, g.of.stream.feed.env
	s.lastErr = nil
	reopens := g.of.lack != nil
	if reopens {
		g.of.lack = nil
		for name := range g.of.held {
			g.changes[name] = map[string]*Member[M]{}
		}
	}
	for _, name := range u.Removed { // the name of a glob says that it is empty, and its members have removals of their own
		if held, changes := g.touch(name); held != nil && held.has(name) {
			env.held -= held.size(name)
			changes[name] = nil
		}
	}
	for _, m := range g.arrivals {
		held, changes := g.touch(m.Name)
		if held == nil {
			continue
		}
		if err := env.room(len(m.Wire) - held.size(m.Name)); err != nil && g.errs[m.Name] == nil {
			m, err = g.of.standIn(m, err)
			g.errs[m.Name] = err
		}
		if g.errs[m.Name] == nil || m.Lack != nil {
			env.held += len(m.Wire) - held.size(m.Name)
			changes[m.Name] = m
		}
	}
	for name, changes := range g.changes {
		if len(changes) > 0 || reopens {
			*g.of.serial++
			g.of.held[name] = &Members[M]{Pages: g.of.held[name].with(changes), Serial: *g.of.serial}
		}
	}
	if u.Incomplete {
		s.lastErr = errIncomplete
		return
	}
	answered := maps.Keys(g.changes)
	if g.of.wildcard() && !g.of.answered {
		g.of.answered, answered = true, maps.Keys(s.entries)
	}
	for _, name := range slices.Sorted(answered) {
		if e := s.entries[name]; e != nil && e.value != g.of.members(name) {
			e.value, e.state.Wire, e.state.Err = g.of.members(name), hasValue, nil
			e.state.accept(u.Version, now)
			g.offer(e)
		}
	}
}

// touch returns the collection that a name belongs to and this update's changes to it, or nil if it is not wanted.
func (g *gathering[M]) touch(member string) (*Members[M], map[string]*Member[M]) {
	name := g.of.collectionOf(member)
	if !g.of.wildcard() && g.of.stream.entries[name] == nil {
		return nil, nil
	}
	if g.changes[name] == nil {
		g.changes[name] = map[string]*Member[M]{}
	}
	return g.of.members(name), g.changes[name]
}

func (g *gathering[M]) offer(e *entry[*Members[M]]) {
	for _, user := range slices.Clone(e.users) {
		if user.c.follower {
			user.offer(e.value, nil)
			continue
		}
		g.offers[user] = struct{}{}
		user.offer(e.value, func(err error) {
			g.refused(e, err)
			delete(g.offers, user)
			if len(g.offers) == 0 && g.done != nil {
				close(g.done)
			}
		})
	}
}

// refused records a user's answer. An error that names no members is about all that this update has brought.
func (g *gathering[M]) refused(e *entry[*Members[M]], err error) {
	if err == nil || errors.Is(err, errOvertaken) {
		return
	}
	errs, named := errors.AsType[memberErrors](err)
	for name, m := range g.changes[e.state.Name] {
		why := err
		if named {
			why = errs[name]
		}
		switch {
		case why == nil, m == nil:
		case !g.finished:
			g.errs[m.Name] = cmp.Or(g.errs[m.Name], why)
		case g.of.stream.sub != nil:
			e.refuse(m.Name, why)
			g.of.stream.sub.Reject(m.Name, lateRefusal{refusal(m.Name, why)})
		}
	}
}

// finish returns the answer to the update.
func (g *gathering[M]) finish() error {
	g.finished = true
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(g.errs)) {
		errs = append(errs, g.of.stream.refuse(name, g.errs[name]))
		if e := g.of.stream.entries[g.of.collectionOf(name)]; e != nil {
			e.refuse(name, g.errs[name])
		}
	}
	return errors.Join(errs...)
}

// refuse counts the rejection of a collection's member, which ends no wait.
func (e *entry[T]) refuse(member string, err error) {
	e.state.Rejected++
	if e.state.Wire != nil {
		e.state.Err = &xds.ResourceError{Name: member, Err: err}
	}
}
