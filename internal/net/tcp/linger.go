package tcp

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// Linger ends this side's direction, and waits so that the peer can read what was sent: input that meets a closed socket
// resets it, and with that goes whatever the system has not delivered. The caller then closes conn.
//
// It waits until the peer closes, or for period. It goes on, a period at a time, while bytes are undelivered and the peer
// either takes some or still sends, but not for longer than stall without taking any. A stall of 0 is no limit.
func Linger(conn net.Conn, period, stall time.Duration) {
	if CloseWrite(conn) != nil {
		return
	}
	socket := innermost(conn)
	for left, moved := undelivered(socket), time.Now(); conn.SetReadDeadline(time.Now().Add(period)) == nil; {
		heard, err := io.Copy(io.Discard, conn)
		before := left
		left = undelivered(socket)
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded) || left == 0:
			return
		case left < before:
			moved = time.Now()
		case heard == 0 || stall > 0 && time.Since(moved) >= stall:
			return
		}
	}
}
