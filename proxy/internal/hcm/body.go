package hcm

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// clientBody is a request's body as the filters read it. It tells the clock what happens.
type clientBody struct {
	from  io.Reader
	clock *clock
	count atomic.Int64
}

func (b *clientBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	b.count.Add(int64(n))
	b.clock.touch()
	if errors.Is(err, io.EOF) {
		b.clock.markReceived()
	}
	return n, err
}

// Close leaves the body to net/http, whose own Close would wait for the rest.
func (b *clientBody) Close() error { return nil }

const (
	firstRead = 4 << 10 // of a body of unknown length
	maxRead   = 32 << 10
)

// replay streams a request's body to one attempt after another, and for that keeps it while it fits a limit.
//
// A transport cannot give up an attempt while it is reading the body, and a read from the client cannot be interrupted
// without losing the body. So attempts read only from memory, and wait there for a goroutine that reads the client.
type replay struct {
	from     io.ReadCloser
	trailer  http.Header       // the client's; complete at the end of the body
	failed   func()            // called before an attempt can see that the client's body is broken
	complete func(body []byte) // if set, called at the end of a body that fits the limit

	mu      sync.Mutex
	changed sync.Cond
	data    []byte
	dropped int64 // bytes that came before data
	limit   int64
	retain  bool // another attempt may follow
	size    int  // of the next read
	reading bool
	err     error // what follows data
}

func newReplay(r *http.Request, limit int64, retain bool) *replay {
	b := &replay{from: r.Body, limit: limit, retain: retain && r.ContentLength <= limit, size: firstRead}
	if r.ContentLength > 0 {
		b.size = int(min(r.ContentLength, maxRead))
	}
	b.changed.L = &b.mu
	return b
}

// fill reads from the client once.
func (b *replay) fill(room []byte) {
	n, err := b.from.Read(room)
	if err != nil && !errors.Is(err, io.EOF) {
		b.failed()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data, b.err, b.reading = b.data[:len(b.data)+n], err, false
	if n == len(room) {
		b.size = min(2*b.size, maxRead)
	}
	if errors.Is(err, io.EOF) && b.complete != nil && b.whole() {
		b.complete(b.data)
	}
	b.changed.Broadcast()
}

func (b *replay) whole() bool { return b.dropped == 0 && int64(len(b.data)) <= b.limit }

// rewind ends an attempt's reading if another attempt can have the whole body and admit agrees, and reports whether it did.
func (b *replay) rewind(attempt *attemptBody, admit func() bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.whole() || !admit() {
		return false
	}
	attempt.closed = true
	b.changed.Broadcast()
	return true
}

// settle says that no other attempt follows.
func (b *replay) settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retain = false
}

// close returns once nothing reads from the client any more. Interrupt must end a read that is under way.
func (b *replay) close(interrupt func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reading {
		b.mu.Unlock()
		interrupt()
		b.from.Close() // for a body that a middleware has put in place
		b.mu.Lock()
	}
	for b.reading {
		b.changed.Wait()
	}
	if b.err == nil {
		b.err = http.ErrBodyReadAfterClose
	}
}

// attemptBody is the body of one attempt.
type attemptBody struct {
	of      *replay
	trailer http.Header // the attempt's own, filled in at the end
	offset  int64
	closed  bool // guarded by of.mu
}

func (a *attemptBody) Read(p []byte) (int, error) {
	b := a.of
	b.mu.Lock()
	defer b.mu.Unlock()
	for !a.closed {
		unread := b.data[a.offset-b.dropped:]
		if len(unread) > 0 || b.err != nil {
			n := copy(p, unread)
			if a.offset += int64(n); n < len(unread) {
				return n, nil
			}
			if a.trailer != nil && errors.Is(b.err, io.EOF) {
				maps.Copy(a.trailer, b.trailer)
			}
			return n, b.err
		}
		if !b.reading {
			if wanted := b.retain || b.complete != nil; !wanted || !b.whole() {
				b.dropped, b.data = a.offset, b.data[:0]
			}
			b.data, b.reading = slices.Grow(b.data, b.size), true
			go b.fill(b.data[len(b.data) : len(b.data)+b.size])
		}
		b.changed.Wait()
	}
	return 0, http.ErrBodyReadAfterClose
}

func (a *attemptBody) Close() error {
	a.of.mu.Lock()
	defer a.of.mu.Unlock()
	a.closed = true
	a.of.changed.Broadcast()
	return nil
}
