package xds

import (
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Client keeps one xDS stream open and shares it among watches. It is safe for concurrent use.
type Client struct{}

// NewClient starts a client on conn, which stays the caller's to close.
func NewClient(conn grpc.ClientConnInterface, opts Options) (*Client, error) {
	return nil, errors.ErrUnsupported
}

// Close ends the stream and every watch, and waits for running callbacks. So a callback must not call it.
func (c *Client) Close() {}

// Status describes the connection.
func (c *Client) Status() Status { return Status{} }

// Watch subscribes to resources of type T, and calls fn for each update, one call at a time. The ACK or NACK waits for
// fn's result: nil accepts the update, a [ResourceError] or a join of them rejects those resources, and any other
// error or a panic rejects all of it. fn may run before Watch returns.
func Watch[T proto.Message](c *Client, opts WatchOptions[T], fn func(Update[T]) error) (*Subscription, error) {
	return nil, errors.ErrUnsupported
}

// WatchRaw is [Watch] without decoding. The byte slices are shared with the client: fn may keep them, but not change them.
func WatchRaw(c *Client, typeURL string, opts WatchOptions[[]byte], fn func(Update[[]byte]) error) (*Subscription, error) {
	return nil, errors.ErrUnsupported
}

// Subscription controls one watch. Its methods never block, and may be called from any goroutine or callback.
type Subscription struct{}

// Subscribe adds names, in one request. Those that the client already holds are delivered at once.
func (s *Subscription) Subscribe(names ...string) {}

// Unsubscribe drops names, in one request. They are not delivered as removed.
func (s *Subscription) Unsubscribe(names ...string) {}

// Reject takes back the acceptance of a resource: the client sends a NACK, and stops claiming that version.
func (s *Subscription) Reject(name string, err error) {}

// Cancel ends the watch. A callback that has already been started still runs.
func (s *Subscription) Cancel() {}

// Synced is closed when the callback has first seen all that the watch asks for.
func (s *Subscription) Synced() <-chan struct{} { return nil }
