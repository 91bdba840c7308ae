//go:build unix && !(linux && (amd64 || arm64) && !race)

package tcp

import "syscall"

// Recv receives from a socket that does not block.
func Recv(fd uintptr, p []byte, flags int) (int, error) {
	if flags == 0 {
		return syscall.Read(int(fd), p) // which the race detector knows to follow a write
	}
	n, _, err := syscall.Recvfrom(int(fd), p, flags)
	return n, err
}

func send(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
