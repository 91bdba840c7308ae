package http2

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/tcp"
)

// ClientConn is the client's side of one connection. It implements [httpio.ClientConn].
type ClientConn struct {
	conn
	observer httpio.ClientObserver
	raw      syscall.RawConn // may be nil
	scheme   string          // for a request whose URL has none
	greeting chan struct{}   // closed for AwaitCapacity
	greet    func()
	done     chan struct{} // closed when the socket is, and the observer knows
	hostCode h2.ErrCode    // of the host's GOAWAY
}

// NewClientConn takes over a socket, and greets the host. The capacity is 0 until the host's settings have come, since
// streams sent before them could pass its limit.
func NewClientConn(socket net.Conn, observer httpio.ClientObserver, o *Options) *ClientConn {
	c := &ClientConn{observer: observer, raw: rawSocket(socket), scheme: "http", greeting: make(chan struct{}), done: make(chan struct{})}
	if _, secure := socket.(interface{ ConnectionState() tls.ConnectionState }); secure {
		c.scheme = "https"
	}
	c.greet = sync.OnceFunc(func() { close(c.greeting) })
	c.count = observer.Transferred
	c.init(socket, o, c)
	go c.serve()
	return c
}

func (c *ClientConn) serve() {
	cause := c.run()
	defer close(c.done)
	tcp.Close(c.socket)
	c.observer.Closed(c.connectionError(cause))
}

func (c *ClientConn) connectionError(cause error) error {
	if v, ok := errors.AsType[*violation](cause); ok {
		return fmt.Errorf("%w: %w", httpio.ErrProtocol, &v.Refusal)
	}
	if cause != nil && c.hostCode != h2.ErrCodeNo {
		return fmt.Errorf("%w, after GOAWAY with %v", cause, c.hostCode)
	}
	return cause
}

// AwaitCapacity returns nil when the host's settings first allow a request, or when the host has greeted and will take none.
func (c *ClientConn) AwaitCapacity(ctx context.Context) error {
	select {
	case <-c.greeting:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for HTTP/2 settings that allow a stream: %w", httpio.Cause(ctx))
	case <-c.done:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.greeted {
		return nil
	}
	return fmt.Errorf("waiting for HTTP/2 settings: %w", cmp.Or(c.connectionError(c.cause), errClosed))
}

// Capacity implements [httpio.ClientConn].
func (c *ClientConn) Capacity() (requests int, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.capacity(), !c.retired
}

func (c *ClientConn) capacity() int {
	if !c.greeted || c.retired {
		return 0
	}
	return int(min(c.peerStreams, c.options.maxStreams))
}

// Close implements [httpio.ClientConn]. It returns when the observer has been told, so that must not call it.
func (c *ClientConn) Close() error {
	c.mu.Lock()
	if !c.ending {
		c.goAway(0, h2.ErrCodeNo, "")
		c.end(nil, tcp.GoodbyeTimeout)
	}
	c.mu.Unlock()
	<-c.done
	return nil
}

func (c *ClientConn) afterFrame(kind h2.FrameType) {
	if kind != h2.FrameSettings && kind != h2.FrameGoAway {
		return
	}
	if requests, open := c.Capacity(); requests > 0 || !open && c.greeted {
		c.greet()
	}
	c.observer.CapacityChanged()
}

func (c *ClientConn) onGoAway(last uint32, code h2.ErrCode) {
	c.hostCode = code
	c.retired = true
	for id, s := range c.streams {
		if id > last {
			s.abort(errPassedOver)
		}
	}
	c.finishIfDone()
}

func (c *ClientConn) onMalformed(*violation) { c.retire() }

func (c *ClientConn) onHead(b *block) *violation {
	header := b.header(addedFields / 2)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle(b.id) {
		return protocolError(h2.ErrCodeProtocol, "HEADERS for a stream that was never opened")
	}
	switch s := c.streams[b.id]; {
	case s == nil:
	case s.headSeen:
		s.onTrailers(b)
	default:
		if v := s.owner.(*clientStream).onHead(b, header); v != nil {
			s.rejectMessage(v)
		}
	}
	return nil
}
