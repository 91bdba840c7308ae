package xds

import (
	"cmp"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/hearth/hearth/internal/proto/xdstp"
)

// Subscription controls one watch. Its methods never block, and may be called from any goroutine or callback.
type Subscription struct{ w *watch }

var errBadName = errors.New(`a name must be valid UTF-8, and neither empty nor "*"`)

func badName(name string) bool { return name == "" || name == "*" || !utf8.ValidString(name) }

// do calls f under the client's lock, unless the watch has ended.
func (s *Subscription) do(f func(*watch)) {
	s.w.c.mu.Lock()
	defer s.w.c.unlock()
	if !s.w.ended {
		f(s.w)
	}
}

// Subscribe adds names, in one request. Those that the client already holds are delivered at once. A name that is empty,
// "*" or not UTF-8 goes to [WatchOptions.OnError].
func (s *Subscription) Subscribe(names ...string) {
	s.do(func(w *watch) { w.subscribe(names) })
}

func (w *watch) subscribe(names []string) {
	k, globs := w.k, len(w.globs)
	if len(k.entries) == 0 {
		k.entries = make(map[string]*entry, len(names))
	}
	w.uses = slices.Grow(w.uses, len(names))
	for _, name := range names {
		if badName(name) {
			w.report(&ResourceError{Name: name, Err: errBadName})
			continue
		}
		key := xdstp.Canonical(name)
		glob := xdstp.Collection(key) == key
		if e := k.entries[key]; glob && e != nil && e.told && e.named == 0 {
			k.resync() // its members have been dropped, and the server does not know
		}
		u, added := k.entry(key).use(w)
		if u.named {
			continue
		}
		u.setNamed(true)
		if glob {
			if w.globs == nil {
				w.globs = map[string]bool{}
				if !w.wildcard {
					k.broad = append(k.broad, w)
				}
			}
			w.globs[key] = true
		} else if u.kept == nil || !w.c.opts.Delta && u.kept.wire.IsZero() {
			u.awaited = true
			w.awaited++
		}
		if added {
			u.spell(name)
			u.replay()
			w.c.cache.restoreEntry(k, u.e)
		}
	}
	if len(w.globs) > globs {
		w.attachCovered()
	}
}

// Unsubscribe drops names, in one request. They are not delivered as removed.
func (s *Subscription) Unsubscribe(names ...string) {
	s.do(func(w *watch) {
		globs := len(w.globs)
		for _, name := range names {
			if u := w.find(name); u != nil && u.named {
				delete(w.globs, u.e.name)
				u.setNamed(false)
				u.tidy()
				w.c.cache.change()
			}
		}
		if len(w.globs) < globs {
			w.eachUse((*use).tidy)
		}
		if w.delivered && w.awaited == 0 {
			w.sync()
		}
	})
}

// Reject takes back the acceptance of a resource: the client sends a NACK, stops claiming that version, and offers it
// again with back-off. The cache goes back to the version accepted before. If err holds a [*ResourceError], its Final and
// Applied count as they do in a callback's result.
func (s *Subscription) Reject(name string, err error) {
	why := rejection{text: (&ResourceError{Name: name, Err: err}).Error()}
	if inner, ok := errors.AsType[*ResourceError](err); ok {
		why.final, why.applied = inner.Final, inner.Applied
		if inner.Name == name {
			why.text = err.Error()
		}
	}
	s.do(func(w *watch) {
		if u := w.find(name); u != nil {
			u.revoke(why)
			w.k.rejectLate(why.text)
		}
	})
}

// Supersede says that the watch has stopped using the version of a resource that it accepted, because of the latest one, which
// it rejects. The cache takes the latest at once, so that a restart does not bring the old one back. Offers go on as before.
func (s *Subscription) Supersede(name string) {
	s.do(func(w *watch) {
		if u := w.find(name); u != nil && w.c.cache != nil && u.e.latest != nil {
			u.resend = true // the watch does not hold these bytes
			u.keepApplied(u.e.latest)
		}
	})
}

// revoke takes back what u has accepted. The watch may still hold an older version, so the name stays claimed.
func (u *use) revoke(why rejection) {
	u.reject(why)
	switch {
	case u.kept == nil:
	case why.applied:
		u.keepApplied(u.kept)
	default:
		u.kept = cmp.Or(u.prior, new(body))
		u.w.c.cache.replace(u.w.k, u.e.name, u.kept)
	}
}

// Cancel ends the watch. A callback that has already been started still runs.
func (s *Subscription) Cancel() {
	s.do(func(w *watch) {
		k := w.k
		if len(k.watches) == 1 {
			w.c.cache.keep(k)
			k.fromCache, k.nameOf = false, nil
		}
		w.end()
		k.watches, k.broad = without(k.watches, w), without(k.broad, w)
		if w.wildcard {
			k.wildcards--
			k.complete, k.partial = k.complete && k.wildcards > 0, k.partial && k.wildcards > 0
		}
		w.eachUse((*use).drop)
	})
}

// Synced is closed when the callback has first seen all that the watch asks for: the answer to its wildcard, and each of
// its names, whether accepted, rejected or removed. It stays open if the watch ends before that.
func (s *Subscription) Synced() <-chan struct{} { return s.w.synced }

func (w *watch) find(name string) *use {
	if e := w.k.entries[xdstp.Canonical(name)]; e != nil {
		return e.useBy(w)
	}
	return nil
}

// eachUse lets f drop the use that it is given.
func (w *watch) eachUse(f func(*use)) {
	for _, u := range slices.Backward(w.uses) {
		f(u)
	}
}

func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// covers says whether w wants a resource without naming it.
func (w *watch) covers(name string) bool {
	return w.wildcard || len(w.globs) > 0 && w.globs[xdstp.Collection(name)]
}

func (w *watch) sync() {
	if !w.isSynced {
		w.isSynced = true
		close(w.synced)
		w.openGate()
	}
}

func (w *watch) openGate() {
	if w.release != nil {
		w.c.after, w.release = append(w.c.after, w.release), nil
	}
}

// end stops all deliveries.
func (w *watch) end() {
	w.stopAwaiting()
	w.retries.stop()
	w.ended, w.queue, w.failure = true, nil, nil
	if w.ordered {
		w.c.order = slices.DeleteFunc(w.c.order, func(b *batch) bool { return b.w == w })
	}
	w.openGate()
}
