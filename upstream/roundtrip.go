package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// RoundTrip sends the request over the host's pooled connections. The URL gives only the path and the Host header; the
// cluster decides on TLS and the HTTP version (req.ProtoMajor does under use_downstream_protocol_config). The pick
// ends when that fails or the response's body is drained or closed. The body of a 101 response, and of a 2xx response to
// CONNECT, is an io.ReadWriteCloser with CloseWrite and Abort. Pass the hint of the pick: its HighPriority, Downstream and
// OverrideALPN count here.
func (p Pick) RoundTrip(req *http.Request, h Hint) (*http.Response, error) {
	p.carry()
	v := p.version
	v.countForBudget(h.routingPriority())
	if policy := v.connector.settings().preconnect; policy != nil {
		p.anticipate(policy, req, &h)
	}
	x := trips.Get().(*trip)
	x.pick, x.ctx, x.request, x.began = p, req.Context(), req, v.manager.clock()
	down := p.host.downstream(&h)
	down.Used = h.UsedConn
	resp, err := p.host.pool(h.routingPriority()).RoundTrip(req, down)
	if err != nil {
		err = x.fail(err)
		x.end(err)
		return nil, err
	}

	x.status = resp.StatusCode
	if v.manager.options.OnAttempt != nil {
		x.toResponse = v.manager.clock() - x.began
	}
	noteAnswer(x.ctx, p.host)
	v.counters().countStatus(resp.StatusCode)
	x.judge(req, resp)
	if resp.Header["X-Envoy-Immediate-Health-Check-Fail"] != nil {
		v.failAtOnce(p.host)
	}
	x.body, x.trailer = resp.Body, &resp.Trailer
	if duplex, ok := resp.Body.(httpio.ClientTunnel); ok {
		resp.Body, x.tunnelled = tunnel{duplex, x}, true
	} else if resp.Body == http.NoBody {
		x.end(nil)
	} else {
		resp.Body = x
	}
	return resp, nil
}

// downstream returns the part of a hint that the host's transport socket makes use of.
func (h *Host) downstream(hint *Hint) (down pool.Downstream) {
	if hint.Downstream == nil && hint.OverrideALPN == nil {
		return down
	}
	socket := h.route().socket()
	if hint.Downstream != nil && socket.SendsProxyHeader() {
		down.Source, down.Destination = hint.Downstream.Remote, hint.Downstream.Local
	}
	if hint.OverrideALPN != nil && socket.IsTLS() {
		down.ALPN = hint.OverrideALPN.lists
	}
	return down
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// pool returns one of the host's pools, and makes it on first use. A pool outlasts the version that it was made under, unless
// the next would connect in another way.
func (h *Host) pool(priority int) *pool.Pool {
	slot := &h.usage().pools[priority]
	if p := slot.Load(); p != nil {
		return p
	}
	v := h.route().version
	counted, usage := v.counters(), h.usage()
	p := ensure(slot, func() *pool.Pool {
		return pool.New(pool.Config{
			Options:    v.http,
			Dial:       h.open,
			Limits:     &counted.breakers[priority].Limits,
			Stats:      &counted.pool,
			Host:       &usage.connections,
			Group:      &v.manager.pools,
			Preconnect: h.preconnectRatio,
			OnClose:    counted.timings.connectionEnded,
			OnRequest: func() {
				usage.issued.Add(1)
				counted.own[rqTotal].Add(1)
			},
		})
	})
	// The loop may have missed it.
	if h.route().version != v {
		slot.CompareAndSwap(p, nil)
		p.Drain()
	} else if h.standing() == removed {
		p.Drain()
	}
	return p
}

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
