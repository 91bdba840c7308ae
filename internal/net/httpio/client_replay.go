package httpio

import (
	"errors"
	"io"
	"sync"
)

// ErrNotKept says that a body cannot be sent again: it has outgrown its limit, failed, or been committed or closed.
var ErrNotKept = errors.New("the request's body is no longer kept")

// Replay streams a request's body to one attempt after another, and for that keeps what has arrived while it fits a limit.
//
// It has no goroutine. An attempt that has been given up may still be blocked in a read of the source; what that read
// brings is kept for its successor, which waits for it.
type Replay struct {
	source io.ReadCloser
	limit  int64

	mu        sync.Mutex
	changed   sync.Cond
	current   *replayReader // nil if it has been closed
	kept      []byte
	keeping   bool  // kept starts at the first byte, and another attempt may follow
	busy      bool  // somebody reads the source, or waits for it
	end       error // what follows kept
	committed bool
	closed    bool
}

// NewReplay takes over source, whose Close must end a read that is blocked.
func NewReplay(source io.ReadCloser, limit int64) *Replay {
	r := &Replay{source: source, limit: limit, keeping: true}
	r.changed.L = &r.mu
	return r
}

// Body returns a [Body] that starts at the first byte, and closes the former one. It suits [net/http.Request.GetBody].
func (r *Replay) Body() (io.ReadCloser, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.repeatable() {
		return nil, ErrNotKept
	}
	r.current = &replayReader{r: r}
	r.changed.Broadcast()
	return r.current, nil
}

// Repeatable reports whether Body would succeed now.
func (r *Replay) Repeatable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.repeatable()
}

func (r *Replay) repeatable() bool {
	return r.keeping && !r.closed && (r.end == nil || r.end == io.EOF) //nolint:errorlint // only the bare one ends a body
}

// Whole returns the body, if it has ended and is still kept. The caller must not change it.
func (r *Replay) Whole() (body []byte, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil || !r.repeatable() {
		return nil, false
	}
	return r.kept, true
}

// Commit makes the current attempt the last. Nothing more is kept, and the source is closed with that attempt's body.
func (r *Replay) Commit() {
	r.mu.Lock()
	r.committed, r.keeping = true, false
	done := r.current == nil
	r.mu.Unlock()
	if done {
		r.Close()
	}
}

// Close closes the source, and the body of the current attempt. It does not wait for a read.
func (r *Replay) Close() {
	r.mu.Lock()
	first := !r.closed
	r.closed, r.current, r.kept = true, nil, nil
	r.changed.Broadcast()
	r.mu.Unlock()
	if first {
		_ = r.source.Close()
	}
}

// replayReader is the body of one attempt.
type replayReader struct {
	r      *Replay
	offset int // in r.kept
}

// ready is called with the lock held.
func (a *replayReader) ready() bool {
	return a.r.current != a || a.offset < len(a.r.kept) || a.r.end != nil
}

// claim waits until the attempt has something to return, or else makes it the source's user and reports that.
// It is called with the lock held.
func (a *replayReader) claim() bool {
	for !a.ready() {
		if !a.r.busy {
			a.r.busy = true
			return true
		}
		a.r.changed.Wait()
	}
	return false
}

func (a *replayReader) Read(p []byte) (int, error) {
	r := a.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.claim() {
		return a.readSource(p)
	}
	if r.current != a {
		return 0, ErrStreamClosed
	}
	n := copy(p, r.kept[a.offset:])
	a.offset += n
	if a.offset < len(r.kept) {
		return n, nil
	}
	return n, r.end
}

// readSource lets go of the lock while it reads.
func (a *replayReader) readSource(p []byte) (int, error) {
	r := a.r
	r.mu.Unlock()
	n, err := r.source.Read(p)
	r.mu.Lock()
	r.busy, r.end = false, err
	r.keeping = r.keeping && int64(len(r.kept)+n) <= r.limit
	r.changed.Broadcast()
	switch {
	case r.closed:
		return 0, ErrStreamClosed
	case r.current != a:
		r.kept = append(r.kept, p[:n]...)
		return 0, ErrStreamClosed
	case r.keeping:
		r.kept = append(r.kept, p[:n]...)
		a.offset += n
	default:
		r.kept, a.offset = nil, 0
	}
	return n, err
}

func (a *replayReader) Ready() bool {
	a.r.mu.Lock()
	defer a.r.mu.Unlock()
	if a.ready() {
		return true
	}
	source, ok := a.r.source.(Body)
	return ok && !a.r.busy && source.Ready()
}

// Wait returns at once if the source cannot be waited for.
func (a *replayReader) Wait() {
	r := a.r
	source, ok := r.source.(Body)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !ok || !a.claim() {
		return
	}
	r.mu.Unlock()
	source.Wait()
	r.mu.Lock()
	r.busy = false
	r.changed.Broadcast()
}

func (a *replayReader) Close() error {
	r := a.r
	r.mu.Lock()
	last := r.current == a && r.committed
	if r.current == a {
		r.current = nil
		r.changed.Broadcast()
	}
	r.mu.Unlock()
	if last {
		r.Close()
	}
	return nil
}
