package warm

import (
	"errors"
	"slices"
	"time"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
)

// Sequel is the waits that a delivered value brings with it, as an assignment does its LEDS collections. The value has its
// own entry while it warms, and the one before it serves meanwhile. A parent that is still warming waits for the first.
//
// It ends with its parent.
type Sequel struct {
	parent  *Candidate
	service string
	subject initmgr.Key

	active, next *Candidate // either may be nil
	commit       func()     // of next
	timeout      time.Duration
	failed       bool // a wait of next has given up
	awaited      bool // the parent has a wait with this number
	number       int
	onOverdue    func()          // may be nil
	closedParts  []config.Closed // by whoever uses it, on account of a missed deadline
}

var errSequel = errors.New("it has timed out, or was refused")

// Sequel returns one with nothing to wait for. Its entries are listed under the subject, and the parent's wait under the
// service and the subject's name. Call it once c's waits have begun, such as in [Use.Apply].
func (c *Candidate) Sequel(service string, subject initmgr.Key) *Sequel {
	s := &Sequel{parent: c, service: service, subject: subject}
	c.needs = append(c.needs, s)
	return s
}

// Replace starts the waits that declare asks for, in place of any that are open. When they have ended it calls commit, and the
// uses declared before end. Waits that give up count as ended only if that displaces nothing which serves.
func (s *Sequel) Replace(declare func(*Candidate), commit func()) {
	env, stale := s.parent.env, s.next
	c := &Candidate{env: env, owner: s}
	declare(c)
	s.next, s.commit, s.failed = c, commit, false
	if len(c.needs) == 0 {
		s.abandon(stale)
		s.promote()
		return
	}
	s.timeout = c.fetchTimeout()
	if parent := s.parent; !parent.warm && !s.awaited {
		what, _ := s.wait()
		s.awaited, s.number = true, env.init.Await(parent.ticket(), what, s.timeout, time.Now())
	}
	if stale == nil {
		env.addAside(env.freeKey(s.subject.Kind, s.subject.Name), c)
		return
	}
	env.addAside(stale.ticket().Key, c) // which keeps its deadlines
	stale.close()
}

// OnOverdue has f called when the waits that are open have given up, and so the value before goes on serving. It may be
// called several times for one value.
func (s *Sequel) OnOverdue(f func()) { s.onOverdue = f }

// SetClosed tells the operator of parts that are closed on the sequel's account, until the next call or its end.
func (s *Sequel) SetClosed(parts []config.Closed) {
	if parts != nil || s.closedParts != nil {
		s.closedParts = parts
		s.parent.env.reconsider(s)
	}
}

func (s *Sequel) review() []Notice { return (&Verdict{Closed: s.closedParts}).notices(nil, s.subject) }

// Close ends the sequel before its parent.
func (s *Sequel) Close() {
	s.close()
	s.report(nil)
	s.parent.needs = slices.DeleteFunc(slices.Clone(s.parent.needs), func(n need) bool { return n == need(s) })
}

func (s *Sequel) abandon(c *Candidate) {
	if c != nil {
		s.parent.env.withdraw(c)
		c.close()
	}
}

// report passes an outcome on to the parent.
func (s *Sequel) report(err error) {
	if s.awaited {
		s.parent.resolve(s.number, err)
		s.awaited = err != nil // a success may follow
	}
}

// These make it the owner of its candidates.

func (s *Sequel) serving() bool {
	p := s.parent
	return s.active != nil || !p.warm && p.owner != nil && p.owner.serving()
}

func (s *Sequel) overdue() {
	s.failed = true
	if !s.serving() {
		return
	}
	s.report(errSequel)
	if s.onOverdue != nil {
		s.onOverdue()
	}
}

func (s *Sequel) promote() {
	var outcome error
	if s.failed && !s.serving() {
		outcome = errSequel
	}
	old, commit := s.active, s.commit
	s.active, s.next, s.commit = s.next, nil, nil
	commit()
	if old != nil {
		old.close()
	}
	s.report(outcome)
}

// These make it a need of its parent.

func (s *Sequel) wait() (initmgr.Wait, time.Duration) {
	return initmgr.Wait{Kind: s.service, Name: s.subject.Name}, s.timeout
}

func (*Sequel) begin(time.Time)          {}
func (*Sequel) warmed()                  {}
func (*Sequel) giveUpIfCutOff(time.Time) {}

// expired lets a new parent start with what has come so far, although the sequel's own deadline may be later.
func (s *Sequel) expired() {
	if c := s.next; c != nil && !s.serving() && c.begun() {
		c.env.withdraw(c)
		c.warm = true
		s.awaited = false // the timeout stands
		s.promote()
	}
}

func (s *Sequel) lastError() error {
	if s.next == nil || !s.next.begun() {
		return nil
	}
	for _, n := range s.next.needs {
		if err := n.lastError(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sequel) close() {
	s.abandon(s.next)
	s.abandon(s.active)
	s.active, s.next, s.commit = nil, nil, nil
	s.SetClosed(nil)
}
