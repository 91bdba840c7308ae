package tcp

import (
	"errors"
	"io"
)

// CloseWrite tells a stream's peer that no more data follows. It returns [errors.ErrUnsupported] if the stream cannot.
func CloseWrite(stream io.Closer) error {
	if half, ok := stream.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
