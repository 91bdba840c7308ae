package httpio

import (
	"context"
	"sync/atomic"
)

// sharedContext has a place for one watcher.
type sharedContext struct {
	context.Context
	watcher atomic.Pointer[func()]
}

// Share returns ctx in a form that one request after another can [Watch] without a lock or an allocation.
func Share(ctx context.Context) context.Context {
	c := &sharedContext{Context: ctx}
	context.AfterFunc(ctx, c.fire)
	return c
}

func (c *sharedContext) fire() {
	if f := c.watcher.Swap(nil); f != nil {
		(*f)()
	}
}

// ContextWatch is a call that awaits the end of a context. The zero value awaits nothing.
type ContextWatch struct {
	shared *sharedContext
	f      *func()
	stop   func() bool
}

// Watch is [context.AfterFunc], but cheaper for a context from [Share]. No other watch may use f until this one has stopped.
func Watch(ctx context.Context, f *func()) ContextWatch {
	if c, ok := ctx.(*sharedContext); ok && c.watcher.CompareAndSwap(nil, f) {
		if c.Err() != nil { // perhaps it has fired already
			go c.fire()
		}
		return ContextWatch{shared: c, f: f}
	}
	if ctx.Done() == nil {
		return ContextWatch{}
	}
	return ContextWatch{stop: context.AfterFunc(ctx, *f)}
}

// Stop ends the watch, and reports whether that has kept the call from being made.
func (w ContextWatch) Stop() bool {
	if w.shared != nil {
		return w.shared.watcher.CompareAndSwap(w.f, nil)
	}
	return w.stop == nil || w.stop()
}
