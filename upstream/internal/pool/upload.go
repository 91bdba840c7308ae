package pool

import (
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// maxKeptBytes is how much of a streamed request body is kept for a repeat. A dead connection shows itself early.
	maxKeptBytes = 16 << 10
	// readGrace is how long a read of that body may go on after its attempt has failed.
	readGrace = 100 * time.Millisecond
)

// upload is a request body without GetBody. Until the response arrives, it keeps what has been read, and puts off
// closing the source, so that another attempt can start from the beginning.
type upload struct {
	source io.ReadCloser

	mu        sync.Mutex
	current   *uploadReader // nil once net/http has closed it
	kept      []byte
	lost      bool  // what is read from now on is not kept
	consumed  int64 // bytes read from the source
	err       error // what the source ended with
	reading   bool
	committed bool // there will be no other attempt
	closed    bool
}

// uploadReader is the body of one attempt.
type uploadReader struct {
	*upload
	offset int
}

func (u *upload) reader() *uploadReader {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current = &uploadReader{upload: u}
	return u.current
}

func (r *uploadReader) Read(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.current != r:
		return 0, http.ErrBodyReadAfterClose
	case r.offset < len(r.kept):
		n := copy(b, r.kept[r.offset:])
		r.offset += n
		return n, nil
	case r.err != nil:
		return 0, r.err
	}
	r.reading = true
	r.mu.Unlock()
	n, err := r.source.Read(b)
	r.mu.Lock()
	r.reading = false
	r.consumed += int64(n)
	if !r.closed { // otherwise the error is of our own making
		r.err = err
	}
	if r.lost = r.lost || r.committed || r.consumed > maxKeptBytes; !r.lost {
		r.kept = append(r.kept, b[:n]...)
		r.offset += n
	}
	return n, err
}

func (r *uploadReader) Close() error {
	r.mu.Lock()
	last, committed, reading := r.current == r, r.committed, r.reading
	if last {
		r.current = nil
	}
	r.mu.Unlock()
	switch {
	case last && committed:
		r.close()
	case last && reading:
		time.AfterFunc(readGrace, r.interrupt)
	}
	return nil
}

// interrupt ends a read that a failed attempt still waits for. Only closing the source can, which rules out a repeat.
func (u *upload) interrupt() {
	u.mu.Lock()
	stuck := u.reading && u.current == nil
	u.mu.Unlock()
	if stuck {
		u.close()
	}
}

// rewind ends the current attempt, and reports whether another can have the whole body.
func (u *upload) rewind() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current = nil
	return !u.reading && !u.closed && u.consumed == int64(len(u.kept))
}

// commit makes the current attempt the last.
func (u *upload) commit() {
	u.mu.Lock()
	u.committed = true
	done := u.current == nil
	u.mu.Unlock()
	if done {
		u.close()
	}
}

func (u *upload) close() {
	u.mu.Lock()
	first := !u.closed
	u.closed, u.current = true, nil
	u.mu.Unlock()
	if first {
		u.source.Close()
	}
}

// failed reports whether reading the source went wrong. A nil upload has not.
func (u *upload) failed() bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err != nil && u.err != io.EOF //nolint:errorlint // readers return io.EOF itself
}
