package warm

import (
	"cmp"
	"fmt"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// Rejection is the latest version of a name, if that was NACKed.
type Rejection struct {
	Version string
	At      time.Time
	Err     error

	follower *Candidate // may be nil
}

// Pair is all that a [Set] holds for a name. Its fields are for reading, on the loop, and each pointer may be nil.
type Pair[V any] struct {
	Name            string
	Active, Warming *Version[V]
	Rejected        *Rejection
	// Refused is what was built of a rejected version that has not taken effect. It has been discarded.
	Refused V
	// Withheld is the latest valid update, if that has not taken effect.
	Withheld *Withheld[V]
	Static   bool
	// Own says that the name is the program's, through [Set.Put].
	Own bool
	// Overdue says that the warming version, or one that it replaced while warming, has given up a wait. Or else it
	// follows a withheld update for which parts were closed.
	Overdue bool

	listed, demanded bool // the set's wildcard has it, and a demand does
	reviewed         bool // it was troubled at its last review
	set              *Set[V]
	size             int       // what it adds to the configuration held
	origin           *wildcard // the subscription that sent its latest version
}

func value[V any](v *Version[V]) (value V) {
	if v != nil {
		value = v.Value
	}
	return value
}

func (p *Pair[V]) key() initmgr.Key { return initmgr.Key{Kind: p.set.opts.Kind, Name: p.Name} }

func (p *Pair[V]) named(err error) error { return fmt.Errorf("%s: %w", p.key(), err) }

// changed follows each change of the pair's versions.
func (p *Pair[V]) changed() {
	env := p.set.env
	env.held -= p.size
	p.size = 0
	latest := cmp.Or(p.Warming, p.Active)
	if latest != nil {
		p.size = latest.Wire.Len()
	}
	env.held += p.size
	if p.Warming == nil {
		p.Overdue = false
	}
	if p.reviewed || p.troubled() {
		env.reconsider(p)
	}
}

// troubled is false for a pair of which a review would have nothing to say.
func (p *Pair[V]) troubled() bool {
	judged := func(v *Version[V]) bool { return v != nil && v.verdict != nil }
	return p.Overdue || p.Rejected != nil || p.Withheld != nil || judged(p.Active) || judged(p.Warming)
}

// admit makes v the warming version. The new entry replaces the old one before that is destroyed.
func (p *Pair[V]) admit(v *Version[V]) error {
	s := p.set
	v.candidate = Candidate{env: s.env, owner: p}
	phase, err := s.driver.Admit(&v.candidate, v.Value, value(p.Active), value(p.Warming), p.Static || p.Own)
	if err != nil {
		s.discard(v.Value)
		return err
	}
	if p.Active == nil && p.Warming == nil {
		s.totals.Added++
	} else {
		s.totals.Modified++
	}
	s.env.add(p.key(), phase, &v.candidate)
	p.replaceWarming(v)
	return nil
}

// replaceWarming discards the warming version, if there is one, for another or for nil.
func (p *Pair[V]) replaceWarming(next *Version[V]) {
	v := p.Warming
	p.Warming = next
	p.changed()
	if v != nil {
		v.candidate.close()
		p.set.discard(v.Value)
	}
}

func (p *Pair[V]) cancelWarming() {
	p.set.env.remove(p.key())
	p.replaceWarming(nil)
}

func (p *Pair[V]) retire() {
	if v := p.Active; v != nil {
		p.Active = nil
		p.changed()
		v.candidate.close()
		p.set.driver.Remove(v.Value)
	}
}

func (p *Pair[V]) serving() bool { return p.Active != nil }

func (p *Pair[V]) overdue() {
	if !p.Overdue {
		p.Overdue = true
		p.changed()
	}
}

func (p *Pair[V]) promote() {
	v, old := p.Warming, p.Active
	if err := p.set.driver.Activate(v.Value, value(old)); err != nil {
		p.replaceWarming(nil)
		p.fail(v, err)
		if p.Withheld == nil { // or else that is later
			p.withhold(v.Value, err)
		}
		return
	}
	p.Active, p.Warming = v, nil
	p.changed()
	if old != nil {
		old.candidate.close()
	}
	p.answerDemand()
}

// fail NACKs a version. Unless the error says that it has taken effect, it has been discarded.
func (p *Pair[V]) fail(v *Version[V], err error) {
	s := p.set
	if p.Static {
		s.env.end(p.named(err))
		return
	}
	p.forgive()
	p.Rejected = &Rejection{Version: v.Version, At: time.Now(), Err: err}
	s.noteRejection(p.Name, err)
	if !p.Own {
		p.origin.reject(p.Name, err)
	}
	p.answerDemand()
	if isApplied(err) || isNone(v.Value) || p.Own {
		return
	}
	p.Refused = v.Value
	p.changed()
	if follower, ok := s.driver.(Follower[V]); ok {
		c := s.env.newFollower()
		p.Rejected.follower = c
		s.env.beginFollower(c, follower.Follow(c, v.Value))
	}
}

// forgive forgets the rejected version.
func (p *Pair[V]) forgive() {
	if p.Rejected == nil {
		return
	}
	if c := p.Rejected.follower; c != nil {
		c.close()
	}
	var none V
	p.Rejected, p.Refused = nil, none
	p.set.noteRejection(p.Name, nil)
	p.changed()
}

func (s *Set[V]) noteRejection(name string, cause error) {
	if s.opts.OnRejection != nil {
		s.opts.OnRejection(name, cause)
	}
}

// remove takes the pair out of its set. Its active version serves until retire.
func (p *Pair[V]) remove() {
	if p.Active != nil || p.Warming != nil {
		p.set.totals.Removed++
	}
	delete(p.set.pairs, p.Name)
	p.Withheld = nil
	p.cancelWarming()
	p.forgive()
	p.set.answerRemoved(p.Name)
}
