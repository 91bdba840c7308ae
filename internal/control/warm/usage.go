package warm

import (
	"cmp"
	"context"
	"errors"
	"time"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/control/source"
)

// Use says which resource a version needs, and what it does with each value. Set one of Apply and Prepare.
type Use[T any] struct {
	Source source.Ref
	Name   string
	// Apply runs on the loop. An error rejects the value, and the user keeps the one before.
	Apply func(T) error
	// Prepare is Apply for an embedder's code. It runs off the loop, one call at a time, and may panic. Its result
	// is then committed on the loop, unless the version has gone.
	Prepare func(T) (Prepared, error)
	// Grace, if a value is held already, is how long the version waits for the control plane to send a fresh one.
	Grace time.Duration
	// Removed, if set, runs on the loop when a feed that forgets has lost its value.
	Removed func()
	// Optional makes the version take the resource when it comes, and not wait for it.
	Optional bool
}

// Prepared is a value that a user is ready to take.
type Prepared struct {
	Commit  func()
	Verdict *Verdict // may be nil
}

// Usage is one version's use of one named resource. Each cluster of a mesh has several, for as long as it serves.
type Usage[T any] struct {
	use     *wanted[T]    // nil once the version is warm, unless it has a Prepare or a Removed
	take    func(T) error // its Apply, or nil
	c       *Candidate
	entry   *entry[T] // nil until the wait begins
	verdict *Verdict  // of the value that it has
	slot    int32     // place in entry.users
	inGrace bool      // its wait is a grace, and nothing fresh has come
	filled  bool      // it has taken a value
}

// wanted is the rest of a [Use], and the state of its wait.
type wanted[T any] struct {
	feed     *Feed[T]
	source   source.Ref
	name     string
	prepare  func(T) (Prepared, error)
	removed  func()
	grace    time.Duration
	queue    *queue[T] // set while prepare runs
	number   int32     // of the candidate's wait
	optional bool
	graced   bool // that wait is a grace
	local    bool // that wait is only for prepare to take the held value
}

// queue holds the one value that waits for a running Prepare to return.
type queue[T any] struct {
	next *offer[T]
	void bool // the value that is being prepared has been removed
}

type offer[T any] struct {
	value T
	done  func(error) // may be nil
}

func (o offer[T]) answer(err error) {
	if o.done != nil {
		o.done(err)
	}
}

// errOvertaken answers an offer that no longer matters.
var errOvertaken = errors.New("overtaken")

// Want declares that c waits for a resource, and goes on getting its updates for as long as c's version lives. A held
// value is used at once. Call it in [Driver.Admit].
//
//go:noinline
func (f *Feed[T]) Want(c *Candidate, use Use[T]) *Usage[T] {
	u := &Usage[T]{take: use.Apply, c: c, use: &wanted[T]{
		feed: f, source: use.Source, name: use.Name, prepare: use.Prepare, removed: use.Removed, grace: use.Grace, optional: use.Optional,
	}}
	if c.needs == nil {
		c.needs = make([]need, 0, 3) // a mesh's cluster waits for endpoints and two secrets
	}
	c.needs = append(c.needs, u)
	return u
}

// Resource describes the resource in use. Before the wait begins it has only a name.
func (u *Usage[T]) Resource() Resource {
	if u.entry == nil {
		return Resource{Name: u.use.name}
	}
	return u.entry.describe()
}

// Is reports whether the resource in use is the one with that source and name.
func (u *Usage[T]) Is(from source.Ref, name string) bool {
	if e := u.entry; e != nil {
		return e.stream.ref.Key() == from.Key() && e.state.Name == name
	}
	return u.use.source.Key() == from.Key() && u.use.name == name
}

// UsedHeld reports whether the version was given a grace, and nothing fresh has come since.
func (u *Usage[T]) UsedHeld() bool { return u.inGrace }

func (u *Usage[T]) wait() (initmgr.Wait, time.Duration) {
	service := u.use.feed.opts.Service
	if u.use.graced { // graces of different lengths are different kinds, and so have their own clocks
		return initmgr.Wait{Kind: "fresh " + service + " (" + u.use.grace.String() + " grace)", Name: u.use.name, Grace: true}, u.use.grace
	}
	if u.use.local { // the deadline of an earlier version's fetch may have passed, and says nothing of this
		return initmgr.Wait{Kind: "compilation of " + service, Name: u.use.name, Local: true}, cmp.Or(u.use.source.Timeout, initmgr.DefaultTimeout)
	}
	return initmgr.Wait{Kind: service, Name: u.use.name}, u.use.source.Timeout
}

// usable says whether a new user may be given the held value.
func (e *entry[T]) usable(now time.Time) bool {
	if e.state.Wire == nil {
		return false
	}
	maxAge := e.stream.feed.opts.MaxAge
	return maxAge == nil || maxAge(e.value) == 0 || now.Sub(e.state.Updated) < maxAge(e.value)
}

func (u *Usage[T]) begin(now time.Time) {
	e := u.use.feed.join(u.use.source, u.use.name, u)
	u.entry = e
	held := e.usable(now)
	if !u.c.follower {
		u.use.graced = held && u.use.grace > 0
		u.inGrace, u.use.local = u.use.graced, held && u.use.prepare != nil
		what, timeout := u.wait()
		u.use.number = int32(u.c.env.init.Await(u.c.ticket(), what, timeout, now))
	}
	if u.use.optional && !held {
		u.resolve(nil)
		u.filled = true
	}
	switch {
	case held:
		u.offer(e.value, nil)
	case e.state.Err != nil: // the control plane has answered already, and will not do so again unasked
		u.missed(e.state.Err)
	}
}

// resolve ends the wait, if there still is one.
func (u *Usage[T]) resolve(err error) {
	if !u.c.warm {
		u.c.resolve(int(u.use.number), err)
	}
}

func (u *Usage[T]) preparing() bool { return u.use != nil && u.use.queue != nil }

// offer gives the user a value. It calls done, if not nil, exactly once and on the loop, unless the loop ends first.
func (u *Usage[T]) offer(value T, done func(error)) {
	o := offer[T]{value, done}
	switch {
	case u.take != nil:
		o.answer(u.took(u.apply(value)))
	case u.use.queue == nil:
		u.use.queue = new(queue[T])
		u.prepare(o)
	default:
		if old := u.use.queue.next; old != nil {
			old.answer(errOvertaken)
		}
		queued := o
		u.use.queue.next = &queued
	}
}

func (u *Usage[T]) apply(value T) error {
	err := u.take(value)
	if judge := u.entry.stream.feed.opts.Verdict; judge != nil && (err == nil || isApplied(err)) {
		u.setVerdict(judge(value))
		return cmp.Or(err, u.verdict.nack())
	}
	return err
}

func (u *Usage[T]) setVerdict(v *Verdict) {
	if u.verdict != v {
		u.verdict = v
		u.c.env.reconsider(u.entry)
	}
}

func (u *Usage[T]) prepare(o offer[T]) {
	l := u.c.env.Loop
	l.Go(func(context.Context) {
		result, err := guard.Call(func() (Prepared, error) { return u.use.prepare(o.value) })
		l.Post(func() { u.prepared(o, result, err) })
	})
}

func (u *Usage[T]) prepared(o offer[T], result Prepared, err error) {
	next, void := u.use.queue.next, u.use.queue.void
	*u.use.queue = queue[T]{}
	switch {
	case void:
		o.answer(errOvertaken)
		if next == nil {
			u.missed(ErrRemoved)
		}
	case u.c.closed && err != nil && next == nil: // or the NACK would depend on which table of a response compiled first
		o.answer(err)
	case u.c.closed && err == nil && next == nil:
		o.answer(cmp.Or(result.Verdict.nack(), errOvertaken))
	case u.c.closed:
		o.answer(errOvertaken)
	case err == nil: // also with a newer value queued: that may be refused, and updates may never pause
		u.commit(result)
		nack := result.Verdict.nack()
		o.answer(nack)
		if nack != nil && o.done == nil && next == nil && !u.c.follower && u.entry.state.Err == nil {
			u.entry.rejectLate(nack) // its earlier users lacked nothing
		}
	case next != nil:
		o.answer(errOvertaken)
	default:
		o.answer(u.took(err))
	}
	switch {
	case next == nil:
		u.use.queue = nil
	case u.c.closed:
		next.answer(errOvertaken)
	default:
		u.prepare(*next)
	}
}

func (u *Usage[T]) commit(result Prepared) {
	result.Commit()
	u.setVerdict(result.Verdict)
	_ = u.took(nil)
}

// forget follows the removal of the value, and overtakes any that is on its way.
func (u *Usage[T]) forget() {
	if u.preparing() {
		q := u.use.queue
		if q.next != nil {
			q.next.answer(errOvertaken)
		}
		*q = queue[T]{void: true}
	}
	u.setVerdict(nil)
	if u.use != nil && u.use.removed != nil && !u.c.closed {
		u.use.removed()
	}
}

// took records the result of applying a value, and returns it.
func (u *Usage[T]) took(err error) error {
	if err != nil && !isApplied(err) {
		u.missed(err)
		return err
	}
	u.filled = true
	if !u.inGrace {
		u.resolve(nil)
	}
	return err
}

// missed gives up the wait, unless the user has a value.
func (u *Usage[T]) missed(err error) {
	if !u.filled {
		u.resolve(err)
	}
}

// warmed lets go of what only the wait needed.
func (u *Usage[T]) warmed() {
	if u.use != nil && u.use.prepare == nil && u.use.removed == nil {
		u.use = nil
	}
}

func (u *Usage[T]) expired() { u.entry.state.Timeout++ }

func (u *Usage[T]) lastError() error { return u.entry.stream.lastErr }

func (u *Usage[T]) close() {
	if u.entry != nil {
		u.entry.leave(u)
	}
}
