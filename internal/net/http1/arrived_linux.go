package http1

import "golang.org/x/sys/unix"

// arrived returns how many bytes a plain TCP socket holds.
func (s *socket) arrived() (n int) {
	_ = s.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // after a failure, none
	return n
}
