// Package loop is the control goroutine: the one goroutine of a server that owns its configuration state.
//
// Streams, timers, DNS and health checks post events to it. It runs all waiting events as one batch, and then each
// [Stage] of the work that they left, so that many changes cost one rebuild and one subscription request.
package loop

import (
	"context"
	"sync"
	"time"
)

// Loop runs posted functions one at a time, in order. Methods marked "on the loop" may be called only from such a
// function; the others from any goroutine.
type Loop struct {
	ctx     context.Context
	cancel  context.CancelFunc
	wake    chan struct{}
	stopped chan struct{}
	helpers sync.WaitGroup // goroutines started by Go

	mu     sync.Mutex
	queue  []func()
	closed bool

	stages   [stageCount][]func() // owned by the loop
	finished []chan struct{}      // callers of Do that wait for the end of this batch; owned by the loop
}

// New starts a loop. Close stops it.
func New() *Loop {
	ctx, cancel := context.WithCancel(context.Background())
	l := &Loop{ctx: ctx, cancel: cancel, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go l.run()
	return l
}

func (l *Loop) run() {
	defer close(l.stopped)
	for closed := false; !closed; {
		<-l.wake
		l.mu.Lock()
		batch := l.queue
		l.queue, closed = nil, l.closed
		l.mu.Unlock()

		for _, f := range batch {
			f()
		}
		l.runStages()
		for _, done := range l.finished {
			close(done)
		}
		l.finished = nil
	}
}

// Post queues f and never blocks. It reports false, and drops f, once Close has been called.
func (l *Loop) Post(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.queue = append(l.queue, f)
	l.signal()
	return true
}

func (l *Loop) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Do runs f on the loop and waits for the end of its batch. It reports false, without running f, once Close has been
// called. On the loop it would deadlock.
func (l *Loop) Do(f func()) bool {
	done := make(chan struct{})
	if !l.Post(func() { f(); l.finished = append(l.finished, done) }) {
		return false
	}
	<-done
	return true
}

// Go runs f on a goroutine that Close cancels and waits for. It reports false, and drops f, once Close has been called.
func (l *Loop) Go(f func(context.Context)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.helpers.Go(func() { f(l.ctx) })
	}
	return !l.closed
}

// Done is closed when Close is called.
func (l *Loop) Done() <-chan struct{} { return l.ctx.Done() }

// Close runs the events already queued, then waits for the loop and for every goroutine started by Go.
func (l *Loop) Close() {
	l.mu.Lock()
	l.closed = true
	l.signal()
	l.mu.Unlock()
	l.cancel()
	<-l.stopped
	l.helpers.Wait()
}

// Timer is an event that waits for its time.
type Timer struct {
	timer   *time.Timer
	stopped bool // owned by the loop
}

// AfterFunc runs f on the loop after d. Call it on the loop.
func (l *Loop) AfterFunc(d time.Duration, f func()) *Timer {
	t := new(Timer)
	t.timer = time.AfterFunc(d, func() {
		l.Post(func() {
			if !t.stopped {
				f()
			}
		})
	})
	return t
}

// Stop makes sure that the timer's function does not run, even if it is already queued. A nil Timer does nothing.
// Call it on the loop.
func (t *Timer) Stop() {
	if t != nil {
		t.stopped = true
		t.timer.Stop()
	}
}
