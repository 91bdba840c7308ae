//go:build !linux

package http1

// arrived returns 0: only Linux can splice.
func (s *socket) arrived() int { return 0 }
