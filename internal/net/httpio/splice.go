package httpio

import (
	"io"
	"net"
)

// MinSplice is the fewest bytes for which a splice is cheaper than a copy.
const MinSplice = 16 << 10

// Splicer is a [Body] whose bytes the system may be able to move from socket to socket.
type Splicer interface {
	// Splice moves bytes that have arrived, as Read and Write would, and returns how many. It never waits for more, and
	// never moves the body's last. If it moves none, the caller reads. A failure shows in the next Read or Write.
	Splice(to SpliceTarget) int
}

// SpliceTarget is a [ServerStream] that may be able to take its body from a socket.
type SpliceTarget interface {
	// SpliceFrom sends the next n bytes of a socket, which has them all, and reports false if it has not touched the
	// socket. If it sends fewer, the others may be lost, and it aborts the stream.
	SpliceFrom(socket *net.TCPConn, n int) (sent int, tried bool)
}

// Splice is [Splicer.Splice] for any reader.
func Splice(from io.Reader, to SpliceTarget) int {
	if body, ok := from.(Splicer); ok {
		return body.Splice(to)
	}
	return 0
}
