// Package relay copies bytes both ways between two connections.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/tcp"
)

// Result is how a relay went.
type Result struct {
	Received, Sent int64 // bytes from and to the client
	Idle           bool  // the idle timeout ended it
}

// Meters count the bytes from and to the client as they pass. Either may be nil.
type Meters struct{ Received, Sent *atomic.Uint64 }

type relay struct {
	start    time.Time
	busyTill atomic.Int64  // since start: when data last moved, or the end of the burst under way
	burst    time.Duration // how long the kernel may copy before the relay looks again
	abort    context.CancelCauseFunc
}

var errIdle = errors.New("idle timeout")

// Run copies until both directions have ended, passing on each half-close; the caller then closes both connections. If ctx
// ends, either side fails or is reset, or nothing moves for the idle time (0 is no limit), it aborts both and returns early,
// so that neither peer takes a cut stream for a whole one.
//
// An end that is not a socket needs a method Abort(), and one that wraps a socket needs NetConn() net.Conn.
func Run(ctx context.Context, client, server io.ReadWriteCloser, idle time.Duration, meters Meters) Result {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r := &relay{start: time.Now(), burst: time.Second, abort: abort}
	if idle > 0 {
		r.burst = min(r.burst, idle/8)
	}
	var result Result
	var copies sync.WaitGroup
	var running atomic.Int32
	running.Store(2)
	finished := make(chan struct{})
	direction := func(total *int64, meter *atomic.Uint64, dst, src *end) {
		copies.Go(func() {
			r.copy(dst, src, func(n int64) {
				*total += n
				if meter != nil {
					meter.Add(uint64(n))
				}
			})
			if running.Add(-1) == 0 {
				close(finished)
			}
		})
	}
	near, far := &end{ReadWriteCloser: client}, &end{ReadWriteCloser: server}
	direction(&result.Received, meters.Received, far, near)
	direction(&result.Sent, meters.Sent, near, far)
	if err := r.wait(ctx, finished, idle); err != nil {
		result.Idle = errors.Is(err, errIdle)
		tcp.Abort(client)
		tcp.Abort(server)
	}
	copies.Wait()
	return result
}

func (r *relay) wait(ctx context.Context, finished <-chan struct{}, idle time.Duration) error {
	timer := time.NewTimer(idle)
	defer timer.Stop()
	if idle == 0 {
		timer.Stop()
	}
	for {
		select {
		case <-finished:
			return ctx.Err() // the direction that ended last may have failed
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
			left := time.Duration(r.busyTill.Load()) + idle - time.Since(r.start)
			if left <= 0 {
				return errIdle
			}
			timer.Reset(left)
		}
	}
}

func (r *relay) busyFor(d time.Duration) {
	till := int64(time.Since(r.start) + d)
	for old := r.busyTill.Load(); old < till && !r.busyTill.CompareAndSwap(old, till); {
		old = r.busyTill.Load()
	}
}

var buffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// copy moves small amounts through a buffer, and bulk in bursts of io.Copy, which splices between plain sockets.
// Splicing all the time would hide activity from the idle timeout, and hold two pipes for each quiet connection.
func (r *relay) copy(dst, src *end, count func(bytes int64)) {
	buf := buffers.Get().(*[16 << 10]byte)
	defer buffers.Put(buf)
	socket, _ := src.ReadWriteCloser.(net.Conn)
	for {
		n, err := src.Read(buf[:])
		if n > 0 {
			r.busyFor(0)
			written, err := dst.write(buf[:n])
			count(int64(written))
			if err != nil {
				return // what dst sent before it went away is still delivered
			}
		}
		if errors.Is(err, io.EOF) {
			err = passEnd(dst, src)
			if err == nil {
				return
			}
		}
		if err != nil {
			r.abort(err)
			return
		}
		if n == len(buf) && socket != nil && socket.SetReadDeadline(time.Now().Add(r.burst)) == nil {
			r.busyFor(r.burst)
			count(dst.copyFrom(src)) // the loop then meets the end, or the failure, again
			r.busyFor(0)
			_ = socket.SetReadDeadline(time.Time{}) // fails only once closed, and then so does the read
		}
	}
}
