//go:build unix

package http1

import (
	"syscall"

	"github.com/hearth/hearth/internal/net/tcp"
)

// asker sends a request from within the read that awaits its answer. The poller is armed by then, which spares the usual
// first read that finds nothing.
type asker struct {
	try   func(fd uintptr) bool
	asked bool // all of the request has been sent
}

// ask sends as much of what out holds as a plain socket takes at once, unless the host has spoken or somebody reads. If that
// was all of it, ask also fills in.
func (a *asker) ask(in *reader, out *writer) {
	if !in.tryEnter() {
		return
	}
	s := in.socket
	if a.try == nil {
		a.try = func(fd uintptr) bool {
			if a.asked {
				return s.tryPooled(fd)
			}
			var b [1]byte
			if _, errno := tcp.Recv(fd, b[:], syscall.MSG_PEEK); errno == syscall.EAGAIN {
				if n, errno := tcp.Send(fd, out.data); errno == 0 { // else the next write meets the same error
					out.taken(int(n))
				}
			}
			a.asked = len(out.data) == 0
			return !a.asked
		}
	}
	a.asked = false
	switch err := s.outcome(s.raw.Read(a.try)); {
	case !a.asked:
		_ = in.leave(0, nil)
	case err != nil:
		_ = in.leave(0, err) // the reader keeps it
	default:
		b, n := s.takeFilled()
		in.replace(b[:n], b)
		_ = in.leave(n, nil)
	}
}
