package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// trip is a request under way, and then its response's body.
type trip struct {
	pick     Pick
	ctx      context.Context
	body     io.ReadCloser // nil until the response comes
	trailer  *http.Header  // the response's, which is filled when its body ends
	call     bool          // it is a gRPC call whose status is still to come
	ended    atomic.Bool   // the caller has met its end
	released atomic.Bool   // its pick has ended
	abandon  func()        // nil unless the context is watched
	watching httpio.ContextWatch

	request           *http.Request
	began, toResponse time.Duration // the first by the manager's clock
	status            int
	tunnelled         bool
}

// end takes nil if the response is complete.
func (x *trip) end(err error) {
	x.stopWatching()
	x.release(err)
}

func (x *trip) stopWatching() {
	if !x.ended.Load() && !x.ended.Swap(true) { // a body is mostly closed after its end, and a load is cheaper
		x.watching.Stop()
	}
}

func (x *trip) release(err error) {
	if x.released.Load() || x.released.Swap(true) {
		return
	}
	p := x.pick
	p.release()
	now := p.version.manager.clock()
	if err == nil && !x.tunnelled {
		p.version.counters().timings.request.Record(milliseconds(now - x.began))
	}
	p.report(Attempt{Request: x.request, ToResponse: x.toResponse, Status: x.status, Err: err}, x.began, now)
}

// watch makes the end of the context free the request's place under the circuit breakers. Programs that were written for
// http.Transport count on that, and leave bodies unclosed.
func (x *trip) watch() {
	if !httpio.CanEnd(x.ctx) {
		return
	}
	x.abandon = func() {
		pool.Abandon(x.body)
		x.release(context.Cause(x.ctx))
	}
	x.watching = httpio.Watch(x.ctx, &x.abandon)
}

// fail counts an error against whoever caused it, and returns what the caller gets.
func (x *trip) fail(err error) error {
	p, outcome := x.pick, outlier.Failed
	switch cause := context.Cause(x.ctx); {
	case errors.Is(err, ErrOverflow):
		p.version.counters().overflowed.Add(1)
		return p.wrap(err)
	case cause != nil && !errors.Is(err, ErrConnect):
		if !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		if !isTimeout(cause) {
			return p.wrap(err)
		}
		p.countTimeout(cause)
		if errors.Is(err, pool.ErrWaiting) { // Hearth's own limits may have held it back
			return p.wrap(err)
		}
		outcome = outlier.TimedOut
	case errors.Is(err, pool.ErrStreamTimeout):
		return p.wrap(fmt.Errorf("%w: %w", ErrTimeout, err))
	case !errors.Is(err, ErrConnect) && !errors.Is(err, ErrReset), pool.IsLocalFault(err):
		return p.wrap(err)
	}
	if x.body == nil {
		p.failed(outcome)
	} else if outcome == outlier.Failed { // a long body is no fault of the host
		p.version.observe(p.host, outcome)
	}
	return p.wrap(err)
}

func (x *trip) Read(b []byte) (int, error) {
	n, err := x.body.Read(b)
	if err == nil || x.ended.Load() {
		return n, err
	}
	if errors.Is(err, io.EOF) {
		x.pick.readLoad(*x.trailer)
	}
	if x.call && (errors.Is(err, io.EOF) || errors.Is(err, ErrReset)) {
		x.judgeCall()
	}
	if err == io.EOF { //nolint:errorlint // a reader gives EOF bare
		x.end(nil)
		return n, err
	}
	err = x.fail(err)
	x.end(err)
	return n, err
}

func (x *trip) Close() error {
	defer x.end(errClosedEarly) // last, so that whoever gets the host's place finds the stream gone
	x.stopWatching()
	return x.body.Close()
}

// Ready and Wait implement [httpio.Body].
func (x *trip) Ready() bool { return httpio.Ready(x.body) }
func (x *trip) Wait()       { httpio.Wait(x.body) }

// Splice implements [httpio.Splicer].
func (x *trip) Splice(to httpio.SpliceTarget) int { return httpio.Splice(x.body, to) }

var trips = sync.Pool{New: func() any { return new(trip) }}

// Recycle implements [httpio.Recycler]. The watcher of a context may still be running, and OnAttempt may have queued
// an attempt with its request. The program's own policies and cluster types see requests, and promise nothing.
func (x *trip) Recycle() bool {
	if x.abandon != nil {
		return false
	}
	o := &x.pick.version.manager.options
	if o.OnAttempt != nil || len(o.Extensions.Policies)+len(o.Extensions.Discovery) > 0 || !httpio.Recycle(x.body) {
		return false
	}
	*x = trip{}
	trips.Put(x)
	return true
}

// tunnel is the body after an upgrade or CONNECT. One direction can outlive the other, so only Close and Abort end its pick.
type tunnel struct {
	httpio.ClientTunnel
	trip *trip
}

func (t tunnel) Close() error {
	defer t.trip.end(nil)
	return t.ClientTunnel.Close()
}

func (t tunnel) Abort() {
	t.ClientTunnel.Abort()
	t.trip.end(errClosedEarly)
}
