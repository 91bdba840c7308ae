package http2

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

var pingPayload = [8]byte{'h', 'e', 'a', 'r', 't', 'h'}

// keepalive is the state of connection_keepalive. Times count from the connection's start.
type keepalive struct {
	heard   atomic.Int64 // when bytes last arrived
	timer   *time.Timer
	due     time.Duration // when the timer has something to do; 0 for never
	waiting bool          // for the answer to a PING
}

func (k *keepalive) stop() {
	k.due = 0
	if k.timer != nil {
		k.timer.Stop()
	}
}

func (c *conn) setPingTimer(after time.Duration) {
	k := &c.keepalive
	k.due = time.Since(c.began) + after
	if k.timer == nil {
		k.timer = time.AfterFunc(after, c.onPingTimer)
	} else {
		k.timer.Reset(after)
	}
}

func (c *conn) schedulePing() {
	o := c.options
	if o.pingInterval == 0 || c.ending {
		c.keepalive.stop()
		return
	}
	c.setPingTimer(o.pingInterval + time.Duration(rand.Float64()*o.pingJitter*float64(o.pingInterval)))
}

// onPingTimer takes the lock itself. Whatever arrives shows that the peer is alive, and extends the wait for an answer.
func (c *conn) onPingTimer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch k, left := &c.keepalive, c.options.pingTimeout-c.silence(); {
	case k.due == 0 || time.Since(c.began) < k.due: // it has been set anew meanwhile
	case !k.waiting:
		c.ping()
	case left > 0:
		c.setPingTimer(left)
	default:
		c.lose(errPingTimeout)
	}
}

func (c *conn) silence() time.Duration {
	return time.Since(c.began) - time.Duration(c.keepalive.heard.Load())
}

func (c *conn) ping() {
	c.keepalive.waiting = true
	_ = c.framer.WritePing(false, pingPayload)
	c.wakeWriter()
	c.setPingTimer(c.options.pingTimeout)
}

// pingIfQuiet tests a connection that has been silent for connection_idle_interval, ahead of a new stream.
func (c *conn) pingIfQuiet() {
	if quiet := c.options.pingWhenQuiet; quiet > 0 && !c.keepalive.waiting && c.silence() > quiet {
		c.ping()
	}
}

func (c *conn) onPingAck(payload [8]byte) {
	if c.keepalive.waiting && payload == pingPayload {
		c.keepalive.waiting = false
		c.schedulePing()
	}
}
