//go:build unix && !(linux && (amd64 || arm64) && !race)

package tcp

import (
	"errors"
	"syscall"
)

// Recv receives from a socket that does not block.
func Recv(fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	if flags == 0 {
		return result(syscall.Read(int(fd), p)) // which the race detector knows to follow a write
	}
	n, _, err := syscall.Recvfrom(int(fd), p, flags)
	return result(n, err)
}

// Send sends to a socket that does not block.
func Send(fd uintptr, p []byte) (int, syscall.Errno) { return result(syscall.Write(int(fd), p)) }

func result(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return max(n, 0), errno
}
