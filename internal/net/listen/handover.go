package listen

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// handshakeTime is how long a socket that is being handed over waits for the TCP handshakes that have begun.
const handshakeTime = 250 * time.Millisecond

var reusePort = flag(unix.SOL_SOCKET, unix.SO_REUSEPORT, true)

// SharePort lets other sockets that ask for it listen at this one's address.
func (s *Socket) SharePort() error { return s.control(reusePort.set) }

// HandOver leaves a shared port to its other sockets. Accept goes on until no connection is on its way to this socket, and
// then returns [net.ErrClosed]. Close the socket then.
//
// Closing it at once would reset the connections that the system has assigned to it. So it first stops answering new ones,
// whose clients try again after a second and then reach another socket.
func (s *Socket) HandOver() error {
	if err := s.control(ignoreNewConnections); err != nil {
		return err
	}
	return s.awaitHandshakes()
}

func (s *Socket) awaitHandshakes() error {
	return s.listener.(*net.TCPListener).SetDeadline(time.Now().Add(handshakeTime))
}

func (s *Socket) accept() (net.Conn, error) {
	for {
		conn, err := s.listener.Accept()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		if !s.hasQueued() || s.awaitHandshakes() != nil {
			return nil, net.ErrClosed
		}
	}
}

func (s *Socket) hasQueued() (queued bool) {
	_ = s.control(func(fd int) error { // a closed socket has nothing queued
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		queued = n > 0 || errors.Is(err, unix.EINTR)
		return nil
	})
	return queued
}
