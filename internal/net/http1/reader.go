package http1

import (
	"bytes"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

// watchDelay is how long a connection may go unread before somebody looks for its end.
const watchDelay = 50 * time.Millisecond

// smallSize is that of a buffer which is held while nothing happens.
const smallSize = 2 << 10

// reader buffers a socket's input. It has one user at a time, and beside that perhaps a goroutine in watch.
type reader struct {
	socket  *socket
	data    []byte  // unread; its capacity is the room for more
	pooled  *buffer // holds data, unless that has outgrown it or lies in small
	small   []byte  // to wait with, if the socket is not plain
	line    int     // where in data the line starts that blockLength has come to
	scanned int     // how far it has looked for that line's end

	mu       sync.Mutex
	changed  sync.Cond
	reading  bool   // the user is at the socket, or waits for the watcher to leave it
	watching bool   // the watcher is at the socket
	ahead    []byte // what the watcher has read; it follows data
	err      error  // what ended the input; it follows ahead
}

func (r *reader) init(s *socket, early []byte) {
	r.socket, r.ahead, r.changed.L = s, early, &r.mu
}

// isTimeout reports whether a deadline has passed, which leaves the connection usable.
func isTimeout(err error) bool {
	e, ok := errors.AsType[net.Error](err)
	return ok && e.Timeout() && !errors.Is(err, syscall.ETIMEDOUT)
}

// consume drops n bytes of data, and with the last gives back the buffer.
func (r *reader) consume(n int) {
	r.data, r.line, r.scanned = r.data[n:], 0, 0
	if len(r.data) == 0 {
		r.replace(nil, nil)
	}
}

func (r *reader) replace(data []byte, pooled *buffer) {
	if r.pooled != nil && r.pooled != pooled {
		buffers.Put(r.pooled)
	}
	r.data, r.pooled = data, pooled
}

// makeRoom lets data take at least one more byte. A head is thus copied a bounded number of times for each doubling.
func (r *reader) makeRoom() {
	switch n := len(r.data); {
	case n < cap(r.data):
	case n <= bufferSize/2:
		b := buffers.Get().(*buffer)
		r.replace(append(b[:0], r.data...), b)
	default:
		r.replace(append(make([]byte, 0, 2*n), r.data...), nil)
	}
}

// enter gives the user the socket, unless the watcher has added to data or the input has ended. Then leave must follow.
func (r *reader) enter() (entered bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reading = true
	for r.watching && len(r.ahead) == 0 {
		r.changed.Wait()
	}
	r.reading = len(r.ahead) == 0 && r.err == nil
	switch {
	case len(r.ahead) == 0:
		return r.reading, r.err
	case len(r.data) == 0:
		r.replace(r.ahead, nil)
	default:
		r.data = append(r.data, r.ahead...)
	}
	r.ahead = nil
	return false, nil
}

// tryEnter is enter for a reader that has nothing unread. It does not wait for the watcher.
func (r *reader) tryEnter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reading = !r.watching && len(r.data)+len(r.ahead) == 0 && r.err == nil
	return r.reading
}

// leave returns err, unless bytes came before it. The next read then finds it.
func (r *reader) leave(n int, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reading = false
	if err != nil && !isTimeout(err) {
		r.err = err
	}
	if n > 0 {
		return nil
	}
	return err
}

// fill adds to data.
func (r *reader) fill() error {
	if entered, err := r.enter(); !entered {
		return err
	}
	if len(r.data) == 0 && r.socket.plain {
		b, n, err := r.socket.readPooled()
		if err == nil {
			r.replace(b[:n], b)
		}
		return r.leave(n, err)
	}
	r.makeRoom()
	n, err := r.socket.read(r.data[len(r.data):cap(r.data)])
	r.data = r.data[:len(r.data)+n]
	return r.leave(n, err)
}

// fillIdle is fill for empty data and a long wait, during which it holds little memory.
func (r *reader) fillIdle() error {
	if !r.socket.plain {
		if r.small == nil {
			r.small = make([]byte, 0, smallSize)
		}
		r.replace(r.small, nil)
	}
	return r.fill()
}

// Read takes from data, or if that is empty reads the socket straight into p.
func (r *reader) Read(p []byte) (int, error) {
	if len(r.data) == 0 {
		entered, err := r.enter()
		if entered {
			n, err := r.socket.read(p)
			return n, r.leave(n, err)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, r.data)
	r.consume(n)
	return n, nil
}

// await waits until Read would not, for empty data and a plain socket.
func (r *reader) await() error {
	if entered, err := r.enter(); !entered {
		return err
	}
	return r.leave(0, r.socket.awaitBytes())
}

// silent reports whether the peer has sent nothing that is unread, and has not closed. It does not wait.
func (r *reader) silent() bool {
	if len(r.data) > 0 || r.socket.pending() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ahead) > 0 || r.err != nil {
		return false
	}
	if r.socket.plain || r.watching {
		return true
	}
	// TLS may hold bytes that it has read already, and gives them up in spite of a deadline.
	if r.socket.SetReadDeadline(longAgo) != nil {
		return false
	}
	var b [1]byte
	n, err := r.socket.read(b[:])
	r.ahead = append(r.ahead, b[:n]...)
	return r.socket.SetReadDeadline(time.Time{}) == nil && n == 0 && isTimeout(err)
}

// watch reads ahead while nobody else reads, until it holds limit bytes or the user comes. It returns the error that
// has ended the input, if it knows of one.
func (r *reader) watch(limit int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var scratch []byte
	for !r.reading && !r.watching && r.err == nil && len(r.ahead) < limit {
		if scratch == nil {
			scratch = make([]byte, smallSize)
		}
		r.watching = true
		r.mu.Unlock()
		n, err := r.socket.read(scratch)
		r.mu.Lock()
		r.watching, r.ahead = false, append(r.ahead, scratch[:n]...)
		r.changed.Broadcast()
		if isTimeout(err) {
			break
		}
		r.err = err
	}
	return r.err
}

// heardAhead reports whether bytes that the watcher has read, or the end of the input, await the user.
func (r *reader) heardAhead() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ahead) > 0 || r.err != nil
}

// stopWatching returns once the watcher has left the socket, and keeps it away for good.
func (r *reader) stopWatching() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reading = true
	if r.watching {
		_ = r.socket.SetReadDeadline(longAgo) // fails only if it is closed, which ends the read too
	}
	for r.watching {
		r.changed.Wait()
	}
}

// blockLength returns the length of data up to and with its first empty line, or 0 if it has none yet.
func (r *reader) blockLength() int {
	for {
		end := bytes.IndexByte(r.data[r.scanned:], '\n')
		if end < 0 {
			r.scanned = len(r.data)
			return 0
		}
		r.scanned += end + 1
		if n := r.scanned - r.line; n == 1 || n == 2 && r.data[r.line] == '\r' {
			return r.scanned
		}
		r.line = r.scanned
	}
}

// take consumes n bytes and returns them.
func (r *reader) take(n int) string {
	s := string(r.data[:n])
	r.consume(n)
	return s
}
