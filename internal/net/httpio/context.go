package httpio

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// sharedContext has places for the watchers of one request: its codec's, and that of whoever holds the response's body.
type sharedContext struct {
	context.Context
	trace    *httptrace.ClientTrace // among its values, or nil
	watchers [2]atomic.Pointer[func()]
}

// Share returns ctx in a form that one request after another can [Watch] without a lock or an allocation.
func Share(ctx context.Context) context.Context {
	c := &sharedContext{Context: ctx, trace: Trace(ctx)}
	context.AfterFunc(ctx, c.fire)
	return c
}

// NewContext is [context.WithCancelCause] for one request, of a context that never ends. It is as cheap to [Watch] as one
// from [Share].
func NewContext(values context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(values)
	c := &sharedContext{Context: ctx, trace: Trace(values)}
	return c, func(cause error) {
		cancel(cause)
		c.fire()
	}
}

// Trace is [httptrace.ContextClientTrace], without a search in a context of this package's.
func Trace(ctx context.Context) *httptrace.ClientTrace {
	if c, ok := ctx.(*sharedContext); ok {
		return c.trace
	}
	return httptrace.ContextClientTrace(ctx)
}

type sharedKey struct{}

func (c *sharedContext) Value(key any) any {
	if _, own := key.(sharedKey); own {
		return c
	}
	return c.Context.Value(key)
}

// sharedOf returns the shared context that ctx is, or to which it only adds values. Otherwise it returns nil.
func sharedOf(ctx context.Context) *sharedContext {
	if c, ok := ctx.(*sharedContext); ok {
		return c
	}
	if c, ok := ctx.Value(sharedKey{}).(*sharedContext); ok && c.Done() == ctx.Done() {
		return c
	}
	return nil
}

// fire follows the context's end. Its caller may hold a lock that a watcher takes.
func (c *sharedContext) fire() {
	for i := range c.watchers {
		place := &c.watchers[i]
		if f := place.Load(); f != nil && place.CompareAndSwap(f, nil) {
			go (*f)()
		}
	}
}

// CanEnd reports whether a context is worth watching. Unlike Done, it makes no channel for one of this package's.
func CanEnd(ctx context.Context) bool {
	_, shared := ctx.(*sharedContext)
	return shared || ctx.Done() != nil
}

// ContextWatch is a call that awaits the end of a context. The zero value awaits nothing.
type ContextWatch struct {
	place *atomic.Pointer[func()]
	f     *func()
	stop  func() bool
}

// Watch is [context.AfterFunc], but cheaper for a context from [Share] or [NewContext], also with values added. No
// other watch may use f until this one has stopped.
func Watch(ctx context.Context, f *func()) ContextWatch {
	if c := sharedOf(ctx); c != nil {
		for i := range c.watchers {
			place := &c.watchers[i]
			if !place.CompareAndSwap(nil, f) {
				continue
			}
			if c.Err() != nil { // perhaps it has fired already
				c.fire()
			}
			return ContextWatch{place: place, f: f}
		}
	}
	if ctx.Done() == nil {
		return ContextWatch{}
	}
	return ContextWatch{stop: context.AfterFunc(ctx, *f)}
}

// Stop ends the watch, and reports whether that has kept the call from being made.
func (w ContextWatch) Stop() bool {
	if w.place != nil {
		return w.place.CompareAndSwap(w.f, nil)
	}
	return w.stop == nil || w.stop()
}
