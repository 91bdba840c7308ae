package http2

import (
	"errors"
	"net"
	"time"
)

// Pause ends the goroutines of a connection that has no stream, and returns when they have. Until [ClientConn.Resume]
// nothing reads the socket, and its owner may simply close it. No other method may run beside these two.
func (c *ClientConn) Pause() {
	c.mu.Lock()
	if !c.ending {
		c.pausing, c.paused = true, make(chan struct{})
		c.keepalive.stop()
		_ = c.socket.SetWriteDeadline(time.Now().Add(goodbyeTimeout))
		c.wakeWriter()
	}
	c.mu.Unlock()
	select {
	case <-c.paused:
	case <-c.done:
	}
}

// Resume goes on where [ClientConn.Pause] left off. It does nothing to a connection that is running, or has ended.
func (c *ClientConn) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pausing && !c.ending {
		c.pausing, c.written = false, make(chan struct{})
		_ = c.socket.SetDeadline(time.Time{})
		go c.serve()
	}
}

// pausedBy reports whether the reader's error is only the writer's interruption, for a pause. It takes the lock itself.
func (c *conn) pausedBy(err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	interrupted, ok := errors.AsType[net.Error](err)
	return c.pausing && !c.retired && ok && interrupted.Timeout()
}
