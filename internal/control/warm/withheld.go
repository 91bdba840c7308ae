package warm

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

// ErrOverdue ends a sentence about an update that has given up a wait.
var ErrOverdue = errors.New("has missed its deadline")

// Withheld is an update that is valid, or may be, but has not taken effect: it has a lack that closes no part, there is no room
// for it, a callback failed to build it, its driver cannot admit or activate it, or it came in a response that was too large to
// read. A [Reviewer] closes what it would have guarded. It lasts until a later version takes effect, and so outlasts invalid ones.
type Withheld[V any] struct {
	Value V // what was built of it, which has been discarded; nil if it could not be read
	Err   error

	cached bool
}

// Reason is to a withheld update what [ErrOverdue] is to an overdue one.
func (w *Withheld[V]) Reason() error { return fmt.Errorf("cannot take effect: %w", w.Err) }

func (p *Pair[V]) withhold(value V, err error) {
	if !p.Static && !p.Own {
		p.Withheld = &Withheld[V]{Value: value, Err: err}
		p.changed()
	}
}

// cacheWithheld follows a review that has closed parts. A restart from the cache would open them, if that kept the serving version.
func (p *Pair[V]) cacheWithheld() {
	if w := p.Withheld; w != nil && !isNone(w.Value) && !w.cached {
		w.cached = true
		p.origin.cacheLatest(p.Name)
	}
}

// refuse is [refusal] for the answer to an update. If a closed value stands in for the resource, the version before leaves the cache.
func (w *watch) refuse(name string, err error) *xds.ResourceError {
	answer := refusal(name, err)
	if isApplied(err) && !answer.Applied {
		w.cacheLatest(name)
	}
	return answer
}

// cacheLatest has the cache take the latest version of a name, although that is rejected.
func (w *watch) cacheLatest(name string) {
	if w.sub != nil {
		w.sub.Supersede(name)
	}
}

// mayBeValid says whether a resource has no fault of its own: only lacks, and callbacks that panicked or were abandoned.
func mayBeValid(r config.Report) bool {
	if r.Valid() {
		return true
	}
	faults, listed := errors.AsType[config.Findings](r.Err())
	return listed && !slices.ContainsFunc(faults, func(f config.Finding) bool {
		return !errors.Is(f.Err, errors.ErrUnsupported) && !guard.Failed(f.Err)
	})
}

// supersede follows a version that has been admitted, or equals one that was. What is closed does not reopen merely because
// that warms.
func (p *Pair[V]) supersede() {
	if p.Withheld != nil {
		p.Withheld, p.Overdue = nil, p.Overdue || p.set.env.board.posted[p] != nil
		p.changed()
	}
}

// tooLarge withholds an unknown update of each name that the subscription has sent, if its type can hold a guard.
func (s *Set[V]) tooLarge(w *wildcard, lack error) {
	if !xdstype.ByURL(typeURL(s.opts.Message)).Guards {
		return
	}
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
		if e.state.Wire == nil || !s.feed.closes(e.value) {
			continue
		}
		e.hold(Resource{Name: e.state.Name, Wire: []byte{}, Err: lack, Counters: e.state.Counters}, s.feed.opts.Closed(lack))
		for _, user := range slices.Clone(e.users) {
			user.offer(e.value, nil)
		}
	}
}

// closes says whether a closed value stands in for an update of this one that cannot be held or read.
func (f *Feed[T]) closes(held T) bool {
	return f.opts.Closed != nil && (f.opts.Guards == nil || f.opts.Guards(held))
}
