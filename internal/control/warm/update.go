package warm

import (
	"cmp"
	"errors"
	"time"

	"github.com/hearth/hearth/internal/base/parallel"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/protoeq"
)

// change is one resource of an update, on its way through the stages of [Set.update].
type change[V any] struct {
	packedResource
	static                  bool
	active, warming         *Version[V] // the name's versions when the update came
	activeWire, warmingWire packed.Bytes
	same                    *Version[V] // the one of those that it equals
	value                   V
	valid                   bool // the value was built, and has no fault of its own
	verdict                 *Verdict
	err                     error
}

func (c *change[V]) sent() packed.Bytes { return packed.Bytes(c.Value) }

// update runs on the watch's goroutine. It looks at what is held, compares and builds in parallel, and then applies the
// whole update as one event.
func (s *Set[V]) update(w *wildcard, u packedUpdate) error {
	s.updating.Lock()
	defer s.updating.Unlock()
	changes := make([]change[V], len(u.Changed))
	if len(changes) > 0 && !s.env.Loop.Do(func() {
		s.snapshot(u, changes)
		for i := range changes {
			if s.isOwn(changes[i].Name) {
				changes[i].err = errOwn
			}
		}
	}) {
		return ErrClosed
	}
	parallel.For(len(changes), func(i int) { s.build(&changes[i]) })

	applied := false
	s.env.Loop.Do(func() {
		applied = !w.frozen
		if applied {
			s.apply(w, u, changes)
			return
		}
		for i := range changes {
			s.discard(changes[i].value)
		}
		changes = nil
	})
	if !applied {
		for i := range changes { // the loop has ended, and these were never admitted
			s.discard(changes[i].value)
		}
		return ErrClosed
	}
	// Activation comes when the batch ends and can fail too, so the answer is collected in a later event.
	err := ErrClosed
	s.env.Loop.Do(func() {
		err = errors.Join(w.rejected...)
		if err != nil {
			w.counters.Rejected++
		} else {
			w.counters.accept(u.Version, time.Now())
		}
		w.applying, w.rejected = false, nil
	})
	return err
}

// snapshot fills in the changes with what is held for their names, and refuses those for which there is no room.
func (s *Set[V]) snapshot(u packedUpdate, changes []change[V]) {
	growth := 0
	for _, name := range u.Removed {
		if p := s.pairs[name]; p != nil && !p.Static && !p.Own {
			growth -= p.size
		}
	}
	for i, r := range u.Changed {
		c, more := &changes[i], packed.Bytes(r.Value).Len()
		c.packedResource = r
		if p := s.pairs[r.Name]; p != nil {
			c.static, c.active, c.warming = p.Static, p.Active, p.Warming
			more -= p.size
		}
		if c.active != nil {
			c.activeWire = c.active.Wire
		}
		if c.warming != nil {
			c.warmingWire = c.warming.Wire
		}
		if more > 0 {
			c.err = s.env.room(growth + more)
		}
		if c.err == nil && !c.static {
			growth += more
		}
	}
}

// buffers is room to unpack a resource, and one to compare it with.
type buffers struct{ sent, held []byte }

func (s *Set[V]) build(c *change[V]) {
	room, _ := s.buffers.Get().(*buffers)
	if room == nil {
		room = new(buffers)
	}
	defer s.buffers.Put(room)
	wire := c.sent().Borrow(&room.sent)
	if _, rebinds := any(c.value).(Rebinder); !rebinds {
		wire = c.Value.Bytes()
	}
	equals := func(held packed.Bytes) bool { return protoeq.Equal(s.opts.Message, held.Borrow(&room.held), wire) }
	closer, closes := s.driver.(Closer[V])
	switch {
	case closes && !c.static && errors.Is(c.err, errors.ErrUnsupported): // there is no room
		r := s.env.Rules.Fork()
		r.Fail("", c.err)
		c.value = closer.BuildClosed(c.Name, wire, r)
		c.valid = r.Valid()
		return
	case c.static, c.err != nil:
		return
	case c.warming != nil && equals(c.warmingWire):
		c.same = c.warming
		return
	case c.active != nil && equals(c.activeWire):
		// With another version warming, that may take over before the update is applied. Then this one is needed anew.
		c.same = c.active
		if c.warming == nil {
			return
		}
	}
	r := s.env.Rules.Fork()
	c.value = s.driver.Build(c.Name, wire, r)
	bind(c.value, c.sent())
	c.valid = mayBeValid(r)
	c.verdict, c.err = Judge(r)
	if c.err == nil {
		s.env.Ignored.Note(s.opts.Kind, c.Name, r.Ignored())
	}
}

func (s *Set[V]) apply(w *wildcard, u packedUpdate, changes []change[V]) {
	w.applying, w.lastErr = true, nil
	if u.Incomplete {
		w.lastErr = errIncomplete
	} else {
		w.fetched(nil)
	}
	s.remove(u.Removed, w.demanded)
	if len(changes) > 2*len(s.pairs) { // as at a cold start
		s.pairs = grown(s.pairs, len(changes))
		s.env.grow(len(changes))
	}
	now := time.Now()
	for i := range changes {
		s.applyOne(w, &changes[i], now)
	}
}

// remove lets go of names for the wildcard or for the demands, and removes those that the other does not have.
func (s *Set[V]) remove(names []string, demanded bool) {
	var gone []*Pair[V]
	for _, name := range names {
		p := s.pairs[name]
		if p == nil {
			s.answerRemoved(name)
			continue
		}
		p.listed, p.demanded = p.listed && demanded, p.demanded && !demanded
		if !p.Static && !p.Own && !p.listed && !p.demanded {
			p.remove()
			gone = append(gone, p)
		}
	}
	retire := func() {
		for _, p := range gone {
			p.retire()
		}
	}
	if s.opts.RemoveFirst {
		retire()
	} else {
		s.env.Loop.At(loop.Retire, retire)
	}
}

func (s *Set[V]) applyOne(w *wildcard, c *change[V], now time.Time) {
	if c.static {
		s.env.Log.Debug("the control plane sent the name of a static resource, which stays", "kind", s.opts.Kind, "name", c.Name)
		return
	}
	if s.isOwn(c.Name) {
		s.discard(c.value)
		w.reject(c.Name, errOwn)
		return
	}
	if w.demanded && s.demands.get(c.Name) == nil { // it has expired since it was sent
		s.discard(c.value)
		return
	}
	p := s.pair(c.Name)
	p.origin, p.listed, p.demanded = w, p.listed || !w.demanded, p.demanded || w.demanded
	p.apply(c, now)
	p.answerDemand()
}

// pair returns the pair of a name, which is new if there was none.
func (s *Set[V]) pair(name string) *Pair[V] {
	p := s.pairs[name]
	if p == nil {
		p = &Pair[V]{Name: name, set: s}
		s.pairs[name] = p
	}
	return p
}

func (p *Pair[V]) apply(c *change[V], now time.Time) {
	s := p.set
	v := &Version[V]{Value: c.value, Wire: c.sent(), Version: c.Version, Updated: now, verdict: c.verdict}
	switch {
	case c.same != nil && (c.same == p.Warming || c.same == p.Active):
		s.discard(c.value)
		c.same.rebind(c.sent())
		if c.same == p.Active && p.Warming != nil {
			s.totals.Modified++
			s.env.withdraw(&p.Warming.candidate)
			p.replaceWarming(nil)
		}
		c.err = c.same.verdict.nack()
	case c.err != nil:
		s.discard(c.value)
	case isNone(c.value) && p.Rejected == nil:
		c.err = Transient(errors.New("the version that it equals has gone meanwhile"))
	case isNone(c.value): // it equals a version that has failed since
		v.Value, c.err = p.Refused, p.Rejected.Err
	default:
		c.err = cmp.Or(p.admit(v), v.verdict.nack())
	}
	p.forgive()
	if c.err != nil {
		p.fail(v, c.err)
	}
	if c.err == nil || isApplied(c.err) {
		p.supersede()
	} else if c.valid && !isNone(c.value) {
		p.withhold(c.value, c.err)
	}
}
