package lrs

import (
	"context"
	"errors"
	"time"

	"github.com/hearth/hearth/internal/net/tcp"
)

const (
	// stallLimit is how long a report may go without any of it arriving. It is that of a keepalive.
	stallLimit = 20 * time.Second
	firstLook  = time.Millisecond
	lastLook   = 250 * time.Millisecond
)

var errStalled = errors.New("the server's machine does not acknowledge a report")

// receipted is a gRPC connection that shows the socket of its latest stream.
type receipted interface{ Receipts() *tcp.Receipts }

// deliver stands in for the acknowledgement that the protocol lacks. It sends a message of some size on the stream that ctx
// belongs to, and succeeds once the other machine has acknowledged that many bytes. After an error the server cannot get it any more.
//
// Whatever that machine sends acknowledges what it has had. So a server that ends the stream first has not read the message.
func deliver(ctx context.Context, socket *tcp.Receipts, size int, send func() error) error {
	if socket == nil {
		return send()
	}
	start, arrived := socket.Counts()
	if err := send(); err != nil {
		return err
	}
	moved := time.Now()
	for wait := firstLook; ; wait = min(2*wait, lastLook) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
		ended := context.Cause(ctx)
		_, delivered := socket.Counts()
		switch {
		case delivered >= start+int64(size):
			return nil
		case ended != nil:
			return ended
		case delivered > arrived:
			arrived, moved = delivered, time.Now()
		case time.Since(moved) >= stallLimit:
			_ = socket.Close()
			return errStalled
		}
	}
}
