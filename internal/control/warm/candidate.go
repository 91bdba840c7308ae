package warm

import (
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// Candidate is one version of a cluster or listener on its way to being active. A driver declares on it, in
// [Driver.Admit], what the version waits for. The waits begin when the version's phase has come. Its uses of feeds go
// on delivering after it is active, until the version leaves service.
type Candidate struct {
	env     *Env
	pending *pending // nil before it has an entry, and once it is warm
	owner   owner    // nil for an entry that only holds up start-up
	needs   []need
	rare    *rarities // nil until it has any
	closed  bool
	warm    bool // its entry is complete
	dirty   bool // it is in env.dirty, and has not been looked at

	follower bool // see [Env.Follow]
}

// pending is what a candidate needs only while it has an entry.
type pending struct {
	ticket initmgr.Ticket
	began  time.Time // zero until its waits have
}

// ticket is zero, and so has no effect, unless the candidate is pending.
func (c *Candidate) ticket() initmgr.Ticket {
	if c.pending == nil {
		return initmgr.Ticket{}
	}
	return c.pending.ticket
}

func (c *Candidate) begun() bool { return c.pending != nil && !c.pending.began.IsZero() }

// rarities is what most candidates lack. There is a candidate for each cluster, for as long as that serves.
type rarities struct {
	last  need   // begins when the others have ended; then it joins them
	atEnd func() // may be nil
}

func (c *Candidate) rarely() *rarities {
	if c.rare == nil {
		c.rare = new(rarities)
	}
	return c.rare
}

// owner is the name that a candidate is a version of, or a [Sequel].
type owner interface {
	serving() bool
	promote()
	overdue()
}

// need is one thing that a candidate waits for.
type need interface {
	wait() (what initmgr.Wait, timeout time.Duration)
	begin(now time.Time)
	expired()
	warmed() // the candidate is, so wait is not called again
	giveUpIfCutOff(now time.Time)
	lastError() error
	close()
}

// Await declares a wait for something other than a feed. When the wait begins, start is called on the loop. It, or
// later events, call report on the loop: with nil for success, or with an error to give up as at the timeout. A success
// may follow errors. Reports after the version has gone do nothing.
func (c *Candidate) Await(what initmgr.Wait, timeout time.Duration, start func(report func(error))) {
	c.needs = append(c.needs, &task{c: c, what: what, timeout: timeout, start: start})
}

// AwaitLast is [Candidate.Await] for the one wait that begins only when all others have ended.
func (c *Candidate) AwaitLast(what initmgr.Wait, timeout time.Duration, start func(report func(error))) {
	c.rarely().last = &task{c: c, what: what, timeout: timeout, start: start}
}

// fetchTimeout is the longest timeout of the candidate's first waits, or 0 if one waits for ever.
func (c *Candidate) fetchTimeout() (longest time.Duration) {
	for _, n := range c.needs {
		_, timeout := n.wait()
		if timeout == 0 {
			return 0
		}
		longest = max(longest, timeout)
	}
	return longest
}

func (c *Candidate) begin(now time.Time) {
	c.pending.began = now
	for _, n := range c.needs {
		n.begin(now)
	}
	c.env.touch(c)
}

func (c *Candidate) find(what initmgr.Wait) need {
	for _, n := range c.needs {
		if w, _ := n.wait(); w == what {
			return n
		}
	}
	return nil
}

func (c *Candidate) expired(what initmgr.Wait) {
	if n := c.find(what); n != nil && !what.Grace {
		n.expired()
	}
	c.env.touch(c)
}

// resolve ends the wait with this number, unless the candidate is no longer pending.
func (c *Candidate) resolve(number int, err error) {
	if !c.warm && !c.closed {
		c.env.init.Resolve(c.ticket(), number, err)
		c.env.touch(c)
	}
}

// advance activates the candidate if its waits allow. One that gave up never displaces a serving version.
func (c *Candidate) advance(now time.Time) {
	init, ticket := c.env.init, c.ticket()
	c.dirty = false
	if c.owner != nil && init.Failed(ticket) {
		c.owner.overdue()
	}
	switch outcome := init.Outcome(ticket); {
	case outcome == initmgr.Waiting:
	case outcome == initmgr.GaveUp && c.owner != nil && c.owner.serving():
		init.Release(ticket)
	case c.rare != nil && c.rare.last != nil:
		last := c.rare.last
		c.needs, c.rare.last = append(c.needs, last), nil
		last.begin(now)
	default:
		began := c.pending.began
		c.warm, c.pending = true, nil
		for _, n := range c.needs {
			n.warmed()
		}
		init.Complete(ticket)
		c.env.forget(ticket.Key)
		if _, aside := c.owner.(*Sequel); !aside && init.Phase() != initmgr.Ready {
			c.env.progress.warmed(Warmed{ticket.Key, began, now.Sub(began)})
		}
		if c.owner != nil {
			c.owner.promote()
		}
	}
}

func (c *Candidate) close() {
	c.closed = true
	delete(c.env.early, c)
	for _, n := range c.needs {
		n.close()
	}
	if c.rare != nil && c.rare.atEnd != nil {
		f := c.rare.atEnd
		c.rare.atEnd = nil
		f()
	}
}

// OnEnd has f called when c's version has gone.
func (c *Candidate) OnEnd(f func()) {
	before := c.rarely().atEnd
	c.rare.atEnd = func() {
		if before != nil {
			before()
		}
		f()
	}
}

// task is a need that a driver fulfils by itself.
type task struct {
	c         *Candidate
	what      initmgr.Wait
	timeout   time.Duration
	start     func(report func(error))
	onExpiry  func()       // may be nil
	lastFault func() error // may be nil
}

func (t *task) wait() (initmgr.Wait, time.Duration) { return t.what, t.timeout }

func (t *task) begin(now time.Time) {
	number := t.c.env.init.Await(t.c.ticket(), t.what, t.timeout, now)
	t.start(func(err error) { t.c.resolve(number, err) })
}

func (t *task) expired() {
	if t.onExpiry != nil {
		t.onExpiry()
	}
}

func (t *task) lastError() error {
	if t.lastFault == nil {
		return nil
	}
	return t.lastFault()
}

func (t *task) warmed() {}

func (t *task) close() {}
