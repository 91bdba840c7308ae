//go:build linux && (amd64 || arm64) && !race

package tcp

import (
	"syscall"
	"unsafe"
)

// These calls never block, so the scheduler is not told of them. It would wake its monitor thread for each, and that
// would hand the processor to another thread whenever a write takes a few microseconds. They are just small enough to be
// inlined, which matters since each return after a system call is mispredicted.

// Recv receives from a socket that does not block. After an error the count means nothing.
func Recv(fd uintptr, p []byte, flags uintptr) (n uintptr, errno syscall.Errno) {
	n, _, errno = syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	return n, errno
}

// Send sends to a socket that does not block. After an error the count means nothing.
func Send(fd uintptr, p []byte) (n uintptr, errno syscall.Errno) {
	n, _, errno = syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), syscall.MSG_NOSIGNAL, 0, 0)
	return n, errno
}
