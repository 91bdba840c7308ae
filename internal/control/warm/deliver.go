package warm

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/base/parallel"
)

// round is one update on its way to the users of a feed. Once it is decoded, only the loop touches it.
type round[T any] struct {
	stream     *stream[T]
	deliveries []delivery[T]
	unanswered int           // offers that users are still preparing
	answered   chan struct{} // set if there were any, and closed when there are none left
	finished   bool
}

// delivery is one resource of a round.
type delivery[T any] struct {
	resource
	value    T
	err      error     // from decoding, or the first from a user that refuses it
	lacks    error     // from the first user that has taken it with parts closed
	entry    *entry[T] // nil if nothing uses the name any more
	before   *held[T]  // to go back to if every user refuses the new value; nil if the entry was new
	offered  bool      // to the entry's users
	accepted bool      // by at least one of them
}

// held is what an entry had.
type held[T any] struct {
	resource Resource
	value    T
}

// update runs on the watch's goroutine. It decodes in parallel, applies the whole update as one event, and gives users
// that prepare off the loop a limited time to answer.
func (s *stream[T]) update(u update) error {
	f := s.feed
	r := &round[T]{stream: s, deliveries: make([]delivery[T], len(u.Changed))}
	parallel.For(len(r.deliveries), func(i int) {
		d, report := &r.deliveries[i], f.env.Rules.Fork()
		d.resource = u.Changed[i]
		d.value = f.opts.Decode(d.Value, report)
		d.err = report.Err()
		if d.err == nil {
			f.env.Ignored.Note(f.opts.Service, d.Name, report.Ignored())
		}
	})

	answer := ErrClosed
	var answered <-chan struct{}
	f.env.Loop.Do(func() {
		r.apply(u)
		if r.unanswered == 0 {
			answer = r.finish()
			return
		}
		r.answered = make(chan struct{})
		answered = r.answered
	})
	if answered == nil {
		return answer
	}
	f.env.awaitUsers(answered)
	f.env.Loop.Do(func() { answer = r.finish() })
	return answer
}

func (r *round[T]) apply(u update) {
	s, now := r.stream, time.Now()
	s.lastErr = nil
	for i := range r.deliveries {
		d := &r.deliveries[i]
		d.entry = s.entries[d.Name]
		if d.entry == nil || d.err != nil {
			continue
		}
		d.err = s.feed.env.room(len(d.Value) - len(d.entry.state.Wire))
		if d.err != nil && s.feed.closes(d.entry.value) {
			d.Value, d.value = []byte{}, s.feed.opts.Closed(d.err)
			d.err, d.lacks = nil, applied{d.err}
		}
		if d.err == nil {
			r.deliver(d, cmp.Or(d.Version, u.Version), now)
		}
	}
	for _, name := range u.Unchanged {
		if e := s.entries[name]; e != nil && e.state.Wire != nil {
			e.repeat(cmp.Or(u.Version, e.state.Version), now)
		}
	}
	for _, name := range u.Removed {
		if e := s.entries[name]; e != nil {
			e.remove()
		}
	}
}

// remove handles a removal by the control plane.
func (e *entry[T]) remove() {
	f := e.stream.feed
	switch {
	case e.state.Wire == nil || errors.Is(e.state.Err, ErrRemoved):
	case f.opts.Forget:
		e.hold(Resource{Name: e.state.Name, Counters: e.state.Counters}, *new(T))
		for _, user := range slices.Clone(e.users) {
			user.forget()
		}
	default:
		f.env.Log.Warn("a resource in use was removed, and goes on serving", "type", f.opts.Service, "name", e.state.Name)
	}
	e.fail(ErrRemoved)
}

// deliver offers a new value to each user on its own, so that one that refuses it does not starve the others.
func (r *round[T]) deliver(d *delivery[T], version string, now time.Time) {
	e := d.entry
	d.offered = true
	if e.state.Wire != nil || e.state.Counters != (Counters{}) {
		d.before = &held[T]{e.state, e.value}
	}
	e.hold(Resource{Name: e.state.Name, Wire: d.Value, Counters: e.state.Counters}, d.value)
	e.state.accept(version, now)
	done := func(err error) {
		switch {
		case errors.Is(err, errOvertaken):
		case err == nil:
			d.accepted = true
		case r.finished:
			e.rejectLate(err)
		case isApplied(err):
			d.accepted, d.lacks = true, cmp.Or(d.lacks, err)
		default:
			d.err = cmp.Or(d.err, err)
		}
		r.unanswered--
		if r.unanswered == 0 && r.answered != nil {
			close(r.answered)
		}
	}
	for _, user := range e.users {
		if user.c.follower {
			user.offer(d.value, nil)
			continue
		}
		r.unanswered++
		user.inGrace = false
		user.offer(d.value, done)
	}
}

// repeat handles a value that the control plane sent again unchanged.
func (e *entry[T]) repeat(version string, now time.Time) {
	e.state.Err = nil
	e.state.accept(version, now)
	for _, user := range e.users {
		if user.inGrace || !user.filled || e.stream.feed.opts.Repeat {
			user.inGrace = false
			user.offer(e.value, nil)
		}
	}
}

// finish returns the answer to the update.
func (r *round[T]) finish() error {
	r.finished = true
	var errs []error
	for i := range r.deliveries {
		d := &r.deliveries[i]
		d.err = cmp.Or(d.err, d.lacks)
		if d.err == nil {
			continue
		}
		errs = append(errs, r.stream.refuse(d.Name, d.err))
		e := d.entry
		if e == nil || r.stream.entries[d.Name] != e {
			continue
		}
		if d.offered && !d.accepted {
			before := cmp.Or(d.before, &held[T]{resource: Resource{Name: e.state.Name}})
			e.hold(before.resource, before.value)
			for _, user := range e.users { // one may have joined while the refused value was held
				if !user.filled && e.usable(time.Now()) {
					user.offer(e.value, nil)
				}
			}
		}
		e.reject(d.err)
	}
	return errors.Join(errs...)
}
