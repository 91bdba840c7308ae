//go:build unix && !(linux && (amd64 || arm64) && !race)

package tcp

import (
	"errors"
	"syscall"
)

// Recv receives from a socket that does not block. After an error the count means nothing.
func Recv(fd uintptr, p []byte, flags uintptr) (uintptr, syscall.Errno) {
	if flags == 0 {
		return result(syscall.Read(int(fd), p)) // which the race detector knows to follow a write
	}
	n, _, err := syscall.Recvfrom(int(fd), p, int(flags))
	return result(n, err)
}

// Send sends to a socket that does not block. After an error the count means nothing.
func Send(fd uintptr, p []byte) (uintptr, syscall.Errno) { return result(syscall.Write(int(fd), p)) }

func result(n int, err error) (uintptr, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return uintptr(n), errno
}
