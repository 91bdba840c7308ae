package xds

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/hearth/hearth/internal/base/guard"
)

// verdict is what a watch made of an update.
type verdict struct {
	all    string               // if not empty, why all of it is rejected
	single map[string]rejection // by name
}

// rejection is why a resource is rejected, with the flags of its [ResourceError].
type rejection struct {
	text           string
	final, applied bool
}

// run takes one batch through the watch's callbacks.
func (w *watch) run(b *batch) {
	c := w.c
	c.mu.Lock()
	update, due := b.take()
	ended := w.ended
	c.mu.Unlock()

	var v verdict
	defer func() { // also if a callback ends the goroutine
		c.mu.Lock()
		defer c.unlock()
		if due && !w.ended {
			b.settle(v)
		}
		w.finish(b)
	}()
	if ended {
		return
	}
	if due {
		v.all = "the callback did not return"
		err := protect(func() error {
			err := w.deliver(update, func(refusal *ResourceError) {
				v.add(refusal)
				b.errs = append(b.errs, refusal)
			})
			v.all = ""
			if err != nil && !v.add(err) {
				v.all = "update rejected: " + err.Error()
			}
			return nil
		})
		w.logPanic(err)
		if err != nil {
			v.all = "update rejected: " + err.Error()
		}
	}
	if w.onError != nil {
		for _, err := range b.errs {
			w.logPanic(protect(func() error { w.onError(err); return nil }))
		}
	}
}

// add records the resources that err rejects, and reports whether it says no more than that.
func (v *verdict) add(err error) bool {
	switch err := err.(type) { //nolint:errorlint // walks the tree, since errors.As would stop at the first match
	case *ResourceError:
		if v.single == nil {
			v.single = map[string]rejection{}
		}
		why := rejection{err.Error(), err.Final, err.Applied}
		if earlier, ok := v.single[err.Name]; ok {
			why = rejection{truncate(earlier.text + "; " + why.text), earlier.final || why.final, earlier.applied || why.applied}
		}
		v.single[err.Name] = why
		return true
	case interface{ Unwrap() []error }:
		inner := err.Unwrap()
		return len(inner) > 0 && !slices.ContainsFunc(inner, func(e error) bool { return !v.add(e) })
	case interface{ Unwrap() error }:
		return v.add(err.Unwrap())
	}
	return false
}

// manyChanges is how many resources of a batch must have changed for the rest to be expected to.
const manyChanges = 64

// take turns b into an update, and says whether there is one to deliver. It leaves in b the items that await a verdict.
func (b *batch) take() (update Update[Packed], due bool) {
	if b.w.ended {
		return update, false
	}
	update.First, update.Incomplete, update.Version = !b.w.delivered && !b.incomplete, b.incomplete, b.version
	open := b.items[:0]
	for i, it := range b.items {
		u := it.u
		if u.queued == b {
			u.queued = nil
		}
		switch {
		case u.dropped:
			continue
		case it.body == nil:
			update.Removed = append(update.Removed, u.name())
		case !u.rejected && !u.resend && u.kept != nil && !u.kept.wire.IsZero() && u.kept.wire.Equal(it.body.wire):
			if update.Unchanged == nil {
				update.Unchanged = make([]string, 0, len(b.items)-i)
			}
			update.Unchanged = append(update.Unchanged, u.name())
			u.kept = it.body
			u.arrive()
			continue
		default:
			if len(update.Changed) == manyChanges {
				update.Changed = slices.Grow(update.Changed, len(b.items)-i)
			}
			update.Changed = append(update.Changed, Resource[Packed]{Name: u.name(), Version: it.body.version, Value: Packed(it.body.wire)})
		}
		u.rejected, u.applied, u.prior = false, false, nil
		if u.notes != nil {
			u.notes.reason = ""
		}
		u.retried, u.retryDue, u.resend = it.retry, false, false
		if b.w.c.cache != nil && it.body != nil {
			u.prior = u.kept
		}
		open = append(open, it)
	}
	b.items = open
	return update, b.update || len(open) > 0 || len(update.Unchanged) > 0
}

// settle records the verdict on b's items, and puts each rejection in the answers to the responses that brought it.
func (b *batch) settle(v verdict) {
	w, k := b.w, b.w.k
	reject := func(why string, first, last uint64) {
		if !b.awaited {
			first = 0 // any answer has gone without this verdict
		}
		k.reject(why, first, last)
	}
	if v.all != "" && (b.update || slices.ContainsFunc(b.items, func(it item) bool { return !it.retry })) {
		reject(v.all, b.first, b.last)
	}
	mended := false
	for _, it := range b.items {
		u := it.u
		why, named := v.single[u.name()]
		delete(v.single, u.name())
		if named && (!it.retry || !k.nacked) {
			reject(why.text, it.first, it.last)
		}
		why.text = cmp.Or(why.text, v.all)
		it.settle(why, named || v.all != "")
		mended = mended || it.retry && !u.rejected
	}
	for _, name := range slices.Sorted(maps.Keys(v.single)) { // unchanged, or not in the update at all
		if u := w.find(name); u != nil {
			u.revoke(v.single[name])
		}
		reject(v.single[name].text, b.last, b.last)
	}
	if mended {
		k.acknowledgeLate()
	}
	if b.incomplete {
		return
	}
	if w.wildcard && b.first != 0 {
		w.c.cache.supersede(k, !w.delivered)
	}
	w.delivered = true
	if w.awaited == 0 {
		w.sync()
	}
}

// settle records what the watch holds after the callback.
func (it item) settle(why rejection, refused bool) {
	u, cache := it.u, it.u.w.c.cache
	switch {
	case refused:
		u.reject(why)
	case u.rejected && !u.applied && it.body != nil: // by Reject, during the callback
		u.kept = cmp.Or(u.prior, new(body))
	case !u.applied || it.body == nil:
		u.kept, u.rejected, u.applied, u.retryDue = it.body, false, false, false
	}
	switch {
	case u.applied:
		u.keepApplied(it.body)
	case it.body == nil: // gone, whatever the watch says
		cache.replace(u.w.k, u.e.name, nil)
	case u.rejected && !it.retry:
		cache.change()
	case !u.rejected && (it.first != 0 || it.retry):
		cache.replace(u.w.k, u.e.name, it.body)
	}
	u.arrive()
	u.tidy()
}

// reject marks u's last delivery as rejected.
func (u *use) reject(why rejection) {
	u.rejected, u.applied, u.noted().reason = true, u.applied || why.applied, why.text
	u.retryDue = false
	if !why.final && !u.applied {
		u.retryLater()
	}
}

// keepApplied records that the watch uses a version that it has rejected, with no way back. The one before may let
// through what this one stops, so the cache is written at once.
func (u *use) keepApplied(b *body) {
	u.kept, u.prior = b, b
	if b != nil && b.applied {
		return
	}
	if b != nil {
		b.applied = true
	}
	u.w.c.cache.replace(u.w.k, u.e.name, b)
	u.w.c.cache.hurry()
}

// protect calls the embedder's code, and returns a panic as an error.
func protect(f func() error) error {
	_, err := guard.Call(func() (struct{}, error) { return struct{}{}, f() })
	return err
}

func (w *watch) logPanic(err error) {
	if p, ok := errors.AsType[*guard.PanicError](err); ok && p.Error() != w.logged {
		w.logged = p.Error()
		w.c.log.Error("an xDS callback panicked", "type", w.k.typ.URL, "error", p.Error(), "stack", string(p.Stack))
	}
}
