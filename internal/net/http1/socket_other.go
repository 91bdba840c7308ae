//go:build !unix

package http1

import "errors"

// Elsewhere no socket counts as plain, so all go through [net.Conn].
type (
	system struct{}
	asker  struct{}
)

func (*asker) ask(*reader, *writer) {}

func (*socket) initSystem()                       {}
func (*socket) readPooled() (*buffer, int, error) { return nil, 0, errors.ErrUnsupported }
func (*socket) awaitBytes() error                 { return errors.ErrUnsupported }
func (*socket) pending() bool                     { return false }
