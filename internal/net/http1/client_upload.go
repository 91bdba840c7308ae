package http1

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

const (
	// finalWrite is how long a request's last write may take to return after its response has ended, for the connection
	// to be used again.
	finalWrite = 50 * time.Millisecond
	// lastAnswer is how long a response may take to come after a write has failed. A host may answer, and close, before
	// it has read the whole request.
	lastAnswer = 250 * time.Millisecond
)

// copyBuffers carry a request's body, a piece at a time.
var copyBuffers = sync.Pool{New: func() any { return new([4 * bufferSize]byte) }}

// sender sends a request's body. It owns the connection's writer until it is done.
type sender struct {
	stream    *clientStream
	request   *http.Request
	body      io.ReadCloser
	waiter    httpio.Body // the body, if it is one
	left      int64       // or chunked
	closeOnce sync.Once

	writing sync.Mutex    // held while the writer is in use, once there is a goroutine
	ending  atomic.Bool   // the body has ended, and only the last write is left
	done    chan struct{} // closed when the goroutine has written all that it will; nil if there is none
	verdict chan bool     // whether to send the body; nil unless the request expects 100 Continue
}

// start sends the head, and the body if that is small and at hand. Otherwise it leaves the body to a goroutine.
func (u *sender) start() {
	out := &u.stream.conn.out
	u.waiter, _ = u.body.(httpio.Body)
	if u.stream.expects {
		u.verdict = make(chan bool, 1)
	}
	for u.verdict == nil && u.waiter != nil && len(out.data) < bufferSize-smallSize && u.waiter.Ready() {
		if more := u.copyPiece(bufferSize - len(out.data) - 32); !more { // 32 is for a chunk's framing
			u.closeBody()
			u.stream.traceRequest()
			return
		}
	}
	u.done = make(chan struct{})
	go u.run()
}

func (u *sender) run() {
	defer close(u.done)
	defer u.stream.traceRequest()
	defer u.closeBody()
	if u.verdict != nil && (!u.flush() || !u.awaitVerdict()) {
		return
	}
	for more := true; more; more = u.copyPiece(4 * bufferSize) {
		if u.waiter != nil && u.waiter.Ready() {
			continue
		}
		// The last byte of a body of known length waits for the body's end.
		if u.left != 0 && !u.flush() {
			return
		}
		if u.waiter != nil {
			u.waiter.Wait()
		}
	}
}

func (u *sender) flush() bool {
	u.writing.Lock()
	defer u.writing.Unlock()
	return u.stream.wrote(u.stream.conn.out.flush())
}

// copyPiece reads at most limit bytes and writes them, and reports whether more is to be sent.
func (u *sender) copyPiece(limit int) (more bool) {
	s, out := u.stream, &u.stream.conn.out
	buf := copyBuffers.Get().(*[4 * bufferSize]byte)
	defer copyBuffers.Put(buf)
	n, err := u.body.Read(buf[:limit])
	ended := err == io.EOF //nolint:errorlint // an error that wraps EOF is a body cut short
	switch {
	case err != nil && !ended:
	case u.left == chunked:
	case int64(n) > u.left || ended && int64(n) < u.left:
		err, ended = errBodyLength, false
	default:
		u.left -= int64(n)
	}
	if err != nil && !ended {
		s.abandon(err)
		return false
	}

	u.writing.Lock()
	defer u.writing.Unlock()
	u.ending.Store(ended)
	err = out.body(buf[:n], u.left)
	if ended && u.left == chunked {
		out.lastChunk(u.request.Trailer)
	}
	if ended {
		err = out.flush()
	}
	return s.wrote(err) && !ended
}

func (u *sender) closeBody() { u.closeOnce.Do(func() { _ = u.body.Close() }) }

// decide lets a body that waits for 100 Continue go, or never. Only the first call counts.
func (u *sender) decide(send bool) {
	select {
	case u.verdict <- send:
	default:
	}
}

func (u *sender) awaitVerdict() bool {
	timeout := time.NewTimer(httpio.ContinueTimeout)
	defer timeout.Stop()
	select {
	case send := <-u.verdict:
		return send
	case <-timeout.C:
		return true
	}
}

// completed reports whether the whole body was written. A host that has read everything can be quicker than the sender.
func (u *sender) completed() bool {
	if u.done == nil || !u.ending.Load() {
		return u.ending.Load()
	}
	select {
	case <-u.done:
		return true
	default:
	}
	timeout := time.NewTimer(finalWrite)
	defer timeout.Stop()
	select {
	case <-u.done:
		return true
	case <-timeout.C:
		return false
	}
}

// stop ends the sending, on a connection that has been closed.
func (u *sender) stop() {
	u.decide(false)
	u.closeBody()
}
