package relay

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hearth/hearth/internal/net/tcp"
)

var errReset = errors.New("the connection was reset")

// end is one of the two connections.
//
// A socket tells of a reset only once, to whichever call comes first, and after that a read finds a clean end. So a write
// or a splice that is told must leave word for the reader.
type end struct {
	io.ReadWriteCloser
	writing sync.Mutex // held until the outcome of a write is noted
	reset   atomic.Bool
}

func (e *end) write(p []byte) (int, error) {
	e.writing.Lock()
	defer e.writing.Unlock()
	n, err := e.Write(p)
	e.note(err)
	return n, err
}

// copyFrom copies until the end of src, a failure, or the read deadline.
func (e *end) copyFrom(src *end) int64 {
	e.writing.Lock()
	defer e.writing.Unlock()
	n, err := io.Copy(e.ReadWriteCloser, src.ReadWriteCloser)
	e.note(err)
	src.note(err)
	return n
}

// note remembers an error if it has ended this socket. EPIPE means that the peer had finished sending before it left.
func (e *end) note(err error) {
	if err == nil || errors.Is(err, syscall.EPIPE) || errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	if tcp.Disconnected(e.ReadWriteCloser) {
		e.reset.Store(true)
	}
}

// wasReset says whether the end that a read has found is really a reset.
func (e *end) wasReset() bool {
	if !tcp.Disconnected(e.ReadWriteCloser) {
		return false
	}
	e.writing.Lock() // no write to such a socket waits
	defer e.writing.Unlock()
	return e.reset.Load()
}

// passEnd half closes dst, after a read has found the end of src. It fails if src was reset or dst cannot be half closed.
// If the peer of dst has gone, the other direction finds that out.
func passEnd(dst, src *end) error {
	if src.wasReset() {
		return errReset
	}
	if errors.Is(tcp.CloseWrite(dst.ReadWriteCloser), errors.ErrUnsupported) {
		return errors.ErrUnsupported
	}
	return nil
}
