//go:build linux && (amd64 || arm64) && !race

package tcp

import (
	"syscall"
	"unsafe"
)

// These calls never block, so the scheduler is not told of them. It would wake its monitor thread for each, and that
// would hand the processor to another thread whenever a write takes a few microseconds.

// Recv receives from a socket that does not block.
func Recv(fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	return direct(syscall.SYS_RECVFROM, fd, p, flags)
}

// Send sends to a socket that does not block.
func Send(fd uintptr, p []byte) (int, syscall.Errno) {
	return direct(syscall.SYS_SENDTO, fd, p, syscall.MSG_NOSIGNAL)
}

func direct(call, fd uintptr, p []byte, flags int) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
