package router

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/upstream"
)

// race is the attempts of a request under hedge_on_per_try_timeout. One that outlasts its limit goes on beside the next, and
// the first good response wins. Each waits for its pick, and then for its host, on a goroutine that touches nothing of the
// exchange: under a host's max_requests, the pick may wait for the very place that an earlier attempt holds.
type race struct {
	x       *Exchange
	earlier []route.Attempt
	running []*runner
	picks   chan *runner
	results chan *runner

	latest *runner          // the attempt whose failure calls for another; nil once it has
	late   chan struct{}    // says that latest has outlasted its limit
	due    <-chan time.Time // ends the back-off; nil unless an attempt has been admitted
	retry  upstream.Retry   // that attempt's
	cause  error            // why it is made
}

// runner is one attempt of a race.
type runner struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	retry upstream.Retry
	out   *http.Request
	pick  upstream.Pick
	host  *upstream.Host
	conn  net.Conn
	resp  *http.Response
	err   error
}

// discard ends an attempt that has returned.
func (a *runner) discard() {
	a.end(nil)
	if a.resp != nil {
		a.resp.Body.Close()
	}
}

// hedge is [Exchange.tryUntilDone] for a race.
func (x *Exchange) hedge() (*http.Response, error) {
	r := &race{x: x, picks: make(chan *runner), results: make(chan *runner)}
	last := r.run()
	x.clock.clear(tryLimit)
	r.retry.Done(false)
	for _, a := range r.running {
		a.end(nil)
	}
	for range r.running {
		var a *runner
		select {
		case a = <-r.results:
		case a = <-r.picks:
			if a.err == nil {
				a.pick.Done(upstream.Result{Err: context.Canceled})
			}
		}
		a.retry.Done(false)
		a.discard()
	}
	if last == nil {
		return nil, context.Cause(x.Context())
	}
	f := &x.forwarding
	f.ctx, f.endTry, x.Host, x.HostConn = last.ctx, last.end, last.host, last.conn
	x.clock.beginTry(last.end, 0, f.policy.PerTryIdle)
	return last.resp, last.err
}

// run returns the attempt that decides, or nil if the exchange has ended with none under way.
func (r *race) run() *runner {
	r.start()
	for {
		var ended <-chan struct{}
		if len(r.running) == 0 {
			ended = r.x.Context().Done() // otherwise the attempts report that, and blame their hosts for a timeout
		}
		select {
		case a := <-r.picks:
			r.send(a)
		case a := <-r.results:
			if r.decides(a) {
				return a
			}
			a.discard()
		case <-r.late:
			r.overtake()
		case <-r.due:
			r.x.prepareRetry(r.earlier, r.cause)
			r.start()
		case <-ended:
			return nil
		}
	}
}

// start begins the pick of another attempt.
func (r *race) start() {
	x, a := r.x, &runner{retry: r.retry, out: new(http.Request)}
	a.ctx, a.end = context.WithCancelCause(x.Context())
	r.running, r.latest, r.late, r.due, r.retry = append(r.running, a), a, nil, nil, upstream.Retry{}

	x.copyHead(a.ctx, a.out, new(url.URL))
	a.err = x.preparePick(a.out)
	go func(cluster *upstream.Cluster, hint upstream.Hint) {
		if a.err == nil {
			a.pick, a.err = cluster.PickFor(a.out, hint)
		}
		r.picks <- a
	}(x.Cluster, x.Hint)
}

// send goes on with the latest attempt, whose pick has returned.
func (r *race) send(a *runner) {
	x := r.x
	var where route.Attempt
	if a.err == nil {
		where, a.err = x.acceptPick(a.pick, a.out)
	}
	a.host = x.Host
	if a.err == nil {
		late := make(chan struct{}, 1)
		r.earlier, r.late = append(r.earlier, where), late
		x.clock.beginTry(func(error) { late <- struct{}{} }, x.forwarding.perTry, 0)
	}
	go func(hint upstream.Hint) {
		if a.err == nil {
			hint.UsedConn = &a.conn
			a.resp, a.err = a.pick.RoundTrip(a.out, hint)
		}
		r.results <- a
	}(x.Hint)
}

// decides takes the result of an attempt, and reports whether the client is to get it.
func (r *race) decides(a *runner) bool {
	r.running = slices.DeleteFunc(r.running, func(other *runner) bool { return other == a })
	failed := r.x.worthRetrying(a.resp, a.err)
	a.retry.Done(a.err == nil && !failed)
	if a.err == nil && !failed {
		return true
	}
	if a == r.latest {
		r.latest, r.late = nil, nil
		if failed {
			r.admit(a.resp, a.err)
		}
	}
	return len(r.running) == 0 && r.due == nil
}

// overtake acts on an attempt that has outlasted its limit.
func (r *race) overtake() {
	f := &r.x.forwarding
	r.late = nil
	if _, whole := f.wholeBody(); whole {
		r.latest = nil
		r.admit(nil, upstream.ErrPerTryTimeout)
	} else if f.replay.Repeatable() { // it has not even taken the body, which two cannot read at once
		r.latest.end(upstream.ErrPerTryTimeout)
	}
}

// admit starts the back-off before another attempt, if there may be one.
func (r *race) admit(resp *http.Response, cause error) {
	if retry, ok := r.x.admitRetry(); ok {
		r.retry, r.cause, r.due = retry, cause, time.After(r.x.forwarding.policy.Delay(len(r.earlier), resp))
	}
}
