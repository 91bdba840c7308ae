//go:build !linux

package inspect

import "golang.org/x/sys/unix"

// pollHangUp is the poll event for a peer that has finished sending.
const pollHangUp = unix.POLLHUP
