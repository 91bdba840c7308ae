package http2

import (
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// workerLinger is the longest that a goroutine waits for another stream.
const workerLinger = time.Second

// workers runs each stream's handler on a goroutine of its own. A goroutine serves one stream after another, because
// growing a new one's stack costs more than the codec does.
type workers struct {
	mu      *sync.Mutex // the connection's
	handler httpio.Handler
	running sync.WaitGroup

	busy    int
	idle    []chan *serverStream // the most recent last
	timer   *time.Timer          // set while idle workers are to be dismissed
	stopped bool
}

// start is called with the lock held.
func (w *workers) start(s *serverStream) {
	w.busy++
	if n := len(w.idle); n > 0 {
		w.idle[n-1] <- s
		w.idle = w.idle[:n-1]
		return
	}
	next := make(chan *serverStream, 1)
	next <- s
	w.running.Go(func() {
		for s := range next {
			w.handler.ServeStream(s)
			w.finish(s, next)
		}
	})
}

func (w *workers) finish(s *serverStream, next chan *serverStream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.finish()
	w.busy--
	if w.stopped {
		close(next)
		return
	}
	w.idle = append(w.idle, next)
	if w.timer == nil {
		w.timer = time.AfterFunc(workerLinger, w.dismiss)
	}
}

func (w *workers) dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, next := range w.idle {
		close(next)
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
