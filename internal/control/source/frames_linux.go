package source

import "golang.org/x/sys/unix"

func prefault(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_POPULATE_WRITE) // before Linux 5.14 it fails, and each page is mapped when it is touched
}
