//go:build !linux

package tcp

import "io"

// undelivered returns 0: only Linux is asked.
func undelivered(io.Closer) int { return 0 }
