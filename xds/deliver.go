package xds

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
)

// verdict is what a watch made of an update.
type verdict struct {
	all    string            // if not empty, why all of it is rejected
	single map[string]string // by name, why that resource is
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
		if w.logPanic(err); err != nil {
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
			v.single = map[string]string{}
		}
		if earlier, ok := v.single[err.Name]; ok {
			v.single[err.Name] = truncate(earlier + "; " + err.Error())
		} else {
			v.single[err.Name] = err.Error()
		}
		return true
	case interface{ Unwrap() []error }:
		inner := err.Unwrap()
		return len(inner) > 0 && !slices.ContainsFunc(inner, func(e error) bool { return !v.add(e) })
	case interface{ Unwrap() error }:
		return v.add(err.Unwrap())
	}
	return false
}

// take turns b into an update, and says whether there is one to deliver. It leaves in b the items that await a verdict.
func (b *batch) take() (update Update[[]byte], due bool) {
	if b.w.ended {
		return update, false
	}
	update.First, update.Version = !b.w.delivered, b.version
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
			update.Removed = append(update.Removed, u.name)
		case !u.rejected && u.kept != nil && u.kept.wire != nil && bytes.Equal(u.kept.wire, it.body.wire):
			if update.Unchanged == nil {
				update.Unchanged = make([]string, 0, len(b.items)-i)
			}
			update.Unchanged = append(update.Unchanged, u.name)
			u.kept = it.body
			u.arrive()
			continue
		default:
			update.Changed = append(update.Changed, Resource[[]byte]{Name: u.name, Version: it.body.version, Value: it.body.wire})
		}
		if u.rejected, u.prior = false, nil; b.w.c.cache != nil && it.body != nil {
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
	if v.all != "" {
		reject(v.all, b.first, b.last)
	}
	for _, it := range b.items {
		u := it.u
		why, named := v.single[u.name]
		if named {
			delete(v.single, u.name)
			reject(why, it.first, it.last)
		}
		switch {
		case named || v.all != "":
			u.rejected = true
		case u.rejected && it.body != nil: // by Reject, during the callback
			u.kept = cmp.Or(u.prior, new(body))
		default:
			u.kept, u.rejected = it.body, false
			if it.first != 0 || it.body == nil {
				w.c.cache.change()
			}
		}
		u.arrive()
		u.tidy()
	}
	for _, name := range slices.Sorted(maps.Keys(v.single)) { // unchanged, or not in the update at all
		if u := w.find(name); u != nil {
			u.revoke()
		}
		reject(v.single[name], b.last, b.last)
	}
	if w.wildcard && b.first != 0 {
		w.c.cache.supersede(k, !w.delivered)
	}
	if w.delivered = true; w.awaited == 0 {
		w.sync()
	}
}

type panicError struct {
	text  string
	stack []byte
}

func (p *panicError) Error() string { return p.text }

// protect calls the embedder's code, and returns a panic as an error.
func protect(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = &panicError{fmt.Sprint("panic: ", r), debug.Stack()}
		}
	}()
	return f()
}

func (w *watch) logPanic(err error) {
	if p, ok := errors.AsType[*panicError](err); ok && p.text != w.logged {
		w.logged = p.text
		w.c.log.Error("an xDS callback panicked", "type", w.k.url, "error", p.text, "stack", string(p.stack))
	}
}
