package hcm

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// lastCall is how long a client that has no request under way may still begin one, once the server is shutting down.
const lastCall = time.Second

// lifetime decides when a connection ends. A request touches only its atomic fields.
type lifetime struct {
	m      *manager
	socket net.Conn
	began  time.Time

	requests  atomic.Int64
	active    atomic.Int32
	idleSince atomic.Int64 // from began
	leaving   atomic.Bool  // the client has been asked to; set under the lock

	mu      sync.Mutex
	codec   httpio.ServerConn // nil until the client has spoken
	http2   bool
	timers  []*time.Timer
	idle    *time.Timer // never postponed: it fires, and looks how long the connection has really been idle
	closing bool        // it takes no new request
	ended   bool
}

func (l *lifetime) begin(m *manager, socket net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.m, l.socket, l.began = m, socket, time.Now()
	if limit := m.timeouts.idle; limit > 0 {
		l.idle = l.after(limit, l.checkIdle)
	}
	if limit := m.timeouts.duration.draw(); limit > 0 {
		l.after(limit, l.expire)
	}
}

// after calls f with the lock held, unless the connection ends first. It needs the lock too.
func (l *lifetime) after(d time.Duration, f func()) *time.Timer {
	timer := time.AfterFunc(d, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.ended {
			f()
		}
	})
	l.timers = append(l.timers, timer)
	return timer
}

func (l *lifetime) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	for _, timer := range l.timers {
		timer.Stop()
	}
}

// attach comes before the codec serves.
func (l *lifetime) attach(codec httpio.ServerConn, http2 bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.codec, l.http2 = codec, http2
	_ = l.socket.SetReadDeadline(time.Time{}) // if it is closed, the codec finds out
	if l.closing {                            // the first bytes came at the last moment
		l.closing = false
		l.drainLocked(nil)
	}
}

// enter notes a request, and leave its end.
func (l *lifetime) enter() {
	l.active.Add(1)
	if l.requests.Add(1) == l.m.protocol.maxRequests {
		l.drain(l.m.stats.maxRequests)
	}
}

func (l *lifetime) leave(now time.Time) {
	l.idleSince.Store(int64(now.Sub(l.began)))
	l.active.Add(-1)
}

func (l *lifetime) checkIdle() {
	left := l.m.timeouts.idle
	if l.active.Load() == 0 {
		left -= time.Since(l.began) - time.Duration(l.idleSince.Load())
	}
	if left > 0 {
		l.idle.Reset(left)
		return
	}
	l.m.stats.idleTimeouts.Add(1)
	l.drainLocked(nil)
}

func (l *lifetime) expire() {
	l.m.stats.maxDurations.Add(1)
	if l.codec != nil && !l.http2 && l.m.protocol.http1OutlastsDuration {
		l.codec.Drain()
	} else {
		l.drainLocked(nil)
	}
}

// drain asks the client to leave, and takes no new request after drain_timeout. It counts the reason if that is the first.
func (l *lifetime) drain(reason *atomic.Uint64) {
	if l.leaving.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drainLocked(reason)
}

func (l *lifetime) drainLocked(reason *atomic.Uint64) {
	switch {
	case l.ended || l.leaving.Load():
	case l.codec == nil:
		l.shutdown()
	default:
		l.leaving.Store(true)
		if reason != nil {
			reason.Add(1)
		}
		l.codec.Drain()
		l.after(l.m.timeouts.drain.draw(), l.shutdown)
	}
}

// stop keeps a connection that carries nothing from holding up the server's shutdown. An HTTP/2 client that has used its
// connection gets all of drain_timeout.
func (l *lifetime) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	l.after(lastCall, func() {
		if !l.http2 || l.requests.Load() == 0 {
			l.shutdown()
		}
	})
}

func (l *lifetime) shutdown() {
	l.closing = true
	if l.codec != nil {
		l.codec.Shutdown()
	} else {
		_ = l.socket.SetReadDeadline(time.Now()) // fails only if it is closed, which ends the read too
	}
}
