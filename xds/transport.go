package xds

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"
)

// Transport opens streams to a source of resources. [NewClient] makes one of a gRPC connection.
type Transport interface {
	// Open starts a stream, which lasts until ctx ends or Recv fails. The client has one at a time.
	Open(ctx context.Context) (Stream, error)
}

// Stream carries the variant of the protocol that [Options.Delta] selects. One goroutine sends while another receives.
type Stream interface {
	// Send passes on a DiscoveryRequest or DeltaDiscoveryRequest, and must not change it. After an error, Recv must fail.
	Send(request proto.Message) error
	// Recv returns the bytes of the next DiscoveryResponse or DeltaDiscoveryResponse, in any number of pieces. The client
	// has finished with them when it calls again. Any error but a [*SourceError] or
	// [ErrNotModified] ends the stream.
	Recv() (pieces [][]byte, err error)
}

// SourceError is what [Stream.Recv] returns in place of a response when the stream goes on, such as for a file that does
// not parse. The watches get Err.
type SourceError struct {
	Err error
	// TooLarge says that there is a response, but past a limit on size. The watches also get [ErrTooLarge].
	TooLarge bool
}

// Error gives the cause.
func (e *SourceError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *SourceError) Unwrap() error { return e.Err }

// ErrNotModified is what [Stream.Recv] returns when a source that is polled has answered that nothing has changed.
var ErrNotModified = errors.New("xds: not modified")
