package tcp

import "golang.org/x/sys/unix"

// DelayPortChoice is for a socket that is bound to a source address with port 0 and then connects. It lets the system
// choose the port only when it knows the destination, so that connections to different hosts can share a port.
func DelayPortChoice(fd uintptr) error {
	return unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
}
