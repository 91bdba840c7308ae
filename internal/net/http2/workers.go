package http2

import (
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

const (
	// workerLinger is the longest that a goroutine waits for another stream.
	workerLinger = time.Second
	// maxStalled is how many responses may wait for the connection's window before new streams wait without a goroutine.
	maxStalled = 64
)

// workers runs the handlers of a connection's streams, each on a goroutine that it may block.
//
// New streams stand in a line. While any is due, exactly one worker is on its way to them, and calls the next before it
// begins its own. A worker whose handler has returned takes from the line too. So a burst of streams that are answered at
// once costs two goroutines, and those keep their stacks, which cost more to grow than the codec does.
type workers struct {
	mu      *sync.Mutex // the connection's
	handler httpio.Handler
	running sync.WaitGroup

	busy        int // streams in the line or with a handler
	first, last *serverStream
	called      bool            // a worker is on its way
	idle        []chan struct{} // the most recent last
	timer       *time.Timer     // set while idle workers are to be dismissed
	stopped     bool
}

// start is called with the lock held, as are due, call, take and rest.
func (w *workers) start(s *serverStream) {
	w.busy++
	s.credits = s.c.credits
	if w.first == nil {
		w.first = s
	} else {
		w.last.next = s
	}
	w.last = s
	w.call()
}

// due reports whether the first stream in the line may begin. While the client keeps the connection's window shut, no answer
// could reach it. Any credit releases all that came before it, so a slow client's streams are not starved.
func (w *workers) due() bool {
	if w.first == nil {
		return false
	}
	c := w.first.c
	return c.sendWindow > 0 || c.wantWindow.Len() < maxStalled || w.first.credits != c.credits
}

func (w *workers) call() {
	if w.called || !w.due() {
		return
	}
	w.called = true
	if n := len(w.idle); n > 0 {
		w.idle[n-1] <- struct{}{}
		w.idle = w.idle[:n-1]
		return
	}
	w.running.Go(w.work)
}

// take returns nil if no stream is due.
func (w *workers) take() *serverStream {
	if !w.due() {
		return nil
	}
	s := w.first
	w.first, s.next = s.next, nil
	if w.first == nil {
		w.last = nil
	}
	w.call()
	return s
}

func (w *workers) work() {
	wake := make(chan struct{}, 1)
	for called := true; called; _, called = <-wake {
		w.mu.Lock()
		w.called = false
		for s := w.take(); s != nil; s = w.take() {
			w.mu.Unlock()
			w.handler.ServeStream(s)
			w.mu.Lock()
			s.finish()
			w.busy--
		}
		w.rest(wake)
		w.mu.Unlock()
	}
}

func (w *workers) rest(wake chan struct{}) {
	if w.stopped {
		close(wake)
		return
	}
	w.idle = append(w.idle, wake)
	if w.timer == nil {
		w.timer = time.AfterFunc(workerLinger, w.dismiss)
	}
}

func (w *workers) dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wake := range w.idle {
		close(wake)
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.idle, w.timer = nil, nil
}

// stop returns when every handler has.
func (w *workers) stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.dismiss()
	w.running.Wait()
}
