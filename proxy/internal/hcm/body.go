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
	maxShort  = 16 << 10 // a body that declares at most this length is read before the request goes upstream
)

// readShort reads a body of a known length. From memory, net/http sends it in one write with the head.
func readShort(r *http.Request) ([]byte, error) {
	body := make([]byte, r.ContentLength+1) // the spare byte makes the read go on to the end
	n, err := 0, error(nil)
	for err == nil && n < len(body) {
		var more int
		more, err = r.Body.Read(body[n:])
		n += more
	}
	if !errors.Is(err, io.EOF) || int64(n) != r.ContentLength {
		return nil, errBadBody
	}
	return body[:n], nil
}

// replay streams a request's body to one attempt after another, and for that keeps it while it fits a limit.
//
// A transport cannot give up an attempt while it is reading the body, and a read from the client cannot be interrupted
// without losing the body. So while the body is kept, attempts read only from memory, and wait there for a goroutine
// that reads the client.
type replay struct {
	from     io.ReadCloser
	trailer  http.Header       // the client's; complete at the end of the body
	clock    *clock            // interrupts a read from the client, and hears of a broken body
	complete func(body []byte) // if set, called at the end of a body that fits the limit

	mu       sync.Mutex
	changed  sync.Cond
	data     []byte
	limit    int64
	retain   bool // another attempt may follow
	size     int  // of the next read
	reading  bool
	direct   bool  // the body is no longer kept, and an attempt reads the client itself
	unwanted bool  // nobody needs the rest
	err      error // what follows data
}

func newReplay(r *http.Request, clock *clock, limit int64, retain bool) *replay {
	b := &replay{from: r.Body, clock: clock, limit: limit, retain: retain && r.ContentLength <= limit, size: firstRead}
	if r.ContentLength > 0 {
		b.size = int(min(r.ContentLength, maxRead))
	}
	b.changed.L = &b.mu
	return b
}

// readClient reads once. The caller has set b.reading, and does not hold the lock; it holds it afterwards.
func (b *replay) readClient(p []byte) int {
	n, err := b.from.Read(p)
	b.mu.Lock()
	if err != nil && !errors.Is(err, io.EOF) && !b.unwanted {
		b.clock.cancel(errBadBody) // before the attempt fails, or the host would get the blame
	}
	b.err, b.reading = err, false
	b.changed.Broadcast()
	return n
}

// fill reads into the room that follows data.
func (b *replay) fill(room []byte) {
	n := b.readClient(room)
	defer b.mu.Unlock()
	b.data = b.data[:len(b.data)+n]
	if n == len(room) {
		b.size = min(2*b.size, maxRead)
	}
	if errors.Is(b.err, io.EOF) && b.complete != nil && b.whole() {
		b.complete(b.data)
	}
}

func (b *replay) whole() bool { return !b.direct && int64(len(b.data)) <= b.limit }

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

// giveUp ends a read from the client that is under way. It lets go of the lock meanwhile.
func (b *replay) giveUp() {
	if b.reading && !b.unwanted {
		b.unwanted = true
		b.mu.Unlock()
		b.clock.interrupt()
		b.from.Close() // for a body that a middleware has put in place
		b.mu.Lock()
	}
}

// close returns once nothing reads from the client any more.
func (b *replay) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.giveUp()
	for b.reading {
		b.changed.Wait()
	}
	if b.err == nil {
		b.err = http.ErrBodyReadAfterClose
	}
}

// attemptBody is the body of one attempt.
type attemptBody struct {
	of             *replay
	trailer        http.Header // the attempt's own, filled in at the end
	offset         int         // in of.data
	closed, direct bool        // guarded by of.mu
}

func (a *attemptBody) Read(p []byte) (int, error) {
	b := a.of
	b.mu.Lock()
	defer b.mu.Unlock()
	for !a.closed {
		switch unread := b.data[a.offset:]; {
		case len(unread) > 0 || b.err != nil:
			n := copy(p, unread)
			if a.offset += n; n < len(unread) {
				return n, nil
			}
			return n, a.end()
		case b.reading:
			b.changed.Wait()
		case (b.retain || b.complete != nil) && b.whole():
			b.data, b.reading = slices.Grow(b.data, b.size), true
			go b.fill(b.data[len(b.data) : len(b.data)+b.size])
		default:
			b.data, a.offset, a.direct, b.direct, b.reading = nil, 0, true, true, true
			b.mu.Unlock()
			n := b.readClient(p)
			return n, a.end()
		}
	}
	return 0, http.ErrBodyReadAfterClose
}

// end returns what follows all that has been read from the client.
func (a *attemptBody) end() error {
	if a.trailer != nil && errors.Is(a.of.err, io.EOF) {
		maps.Copy(a.trailer, a.of.trailer)
	}
	return a.of.err
}

func (a *attemptBody) Close() error {
	a.of.mu.Lock()
	defer a.of.mu.Unlock()
	a.closed = true
	a.of.changed.Broadcast()
	if a.direct {
		a.of.giveUp()
	}
	return nil
}
