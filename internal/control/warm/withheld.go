package warm

import (
	"errors"
	"fmt"
	"slices"
)

// ErrOverdue ends a sentence about an update that has given up a wait.
var ErrOverdue = errors.New("has missed its deadline")

// Withheld is an update that is valid, or may be, but has not taken effect: it has a lack that closes no part, there is no room
// for it, its driver cannot admit or activate it, or it came in a response that was too large to read. A [Reviewer] closes
// what it would have guarded. It lasts until a later version takes effect, and so outlasts invalid ones.
type Withheld[V comparable] struct {
	Value V // what was built of it, which has been discarded; nil if it could not be read
	Err   error
}

// Reason is to a withheld update what [ErrOverdue] is to an overdue one.
func (w *Withheld[V]) Reason() error { return fmt.Errorf("cannot take effect: %w", w.Err) }

func (p *Pair[V]) withhold(value V, err error) {
	if !p.Static && !p.Own {
		p.Withheld = &Withheld[V]{value, err}
		p.changed()
	}
}

// supersede follows a version that has been admitted, or equals one that was. What is closed does not reopen merely because
// that warms.
func (p *Pair[V]) supersede() {
	if p.Withheld != nil {
		p.Withheld, p.Overdue = nil, p.Overdue || p.set.env.board.posted[p] != nil
		p.changed()
	}
}

// tooLarge withholds an unknown update of each name that the subscription has sent.
func (s *Set[V]) tooLarge(w *wildcard, lack error) {
	var unknown V
	for _, p := range s.pairs {
		if p.origin == w && (p.Active != nil || p.Warming != nil) {
			p.withhold(unknown, lack)
		}
	}
}

// tooLarge closes each value that the source has sent.
func (s *stream[T]) tooLarge(lack error) {
	if s.grouping != nil {
		s.grouping.tooLarge(lack)
		return
	}
	for _, e := range s.entries {
		if e.Wire == nil || !s.feed.closes(e.value) {
			continue
		}
		e.hold(Resource{Name: e.Name, Wire: []byte{}, Err: lack, Counters: e.Counters}, s.feed.opts.Closed(lack))
		for _, user := range slices.Clone(e.users) {
			user.offer(e.value, nil)
		}
	}
}

// closes says whether a closed value stands in for an update of this one that cannot be held or read.
func (f *Feed[T]) closes(held T) bool {
	return f.opts.Closed != nil && (f.opts.Guards == nil || f.opts.Guards(held))
}
