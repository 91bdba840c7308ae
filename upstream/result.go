package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Result is how a request went. The zero value is a success.
type Result struct {
	// Status is the response's HTTP status, or 0 if there is none.
	Status int
	// Failed says that the host answered with an error of its own, in a protocol other than HTTP. It counts as a 500 does.
	Failed bool
	// Err is why no response came. It counts against the host, unless it matches context.Canceled or [ErrOverflow], or
	// is this process's lack of descriptors, ports or memory.
	Err error
}

// Done ends a pick whose caller used a transport of its own. It feeds the host's load, its statistics and outlier
// detection. Circuit breakers do not apply, unless the pick goes through [Pick.Admit] instead.
//
// On the zero Pick, which comes with an error, Done does nothing. A second Done counts as one more request.
func (p Pick) Done(r Result) {
	if p.host == nil {
		return
	}
	if v := p.version; r.unsuccessful() || v.wantsSuccesses || v.policy.UsesActive || v.connector.capsRequests() {
		p.account(r)
		return
	}
	p.tally().countDone()
}

func (r Result) unsuccessful() bool {
	return r.Err != nil || r.Failed || r.Status >= http.StatusInternalServerError
}

// account is Done for a pick whose end concerns more than its host's count.
func (p Pick) account(r Result) {
	if r.unsuccessful() {
		p.host.usage().unsuccessful.Add(1)
		p.record(r)
	} else if p.version.wantsSuccesses {
		p.record(r)
	}
	if !p.tally().countDone() {
		return
	}
	if p.version.policy.UsesActive {
		p.version.counters().picks.Add(-1)
	}
	if p.version.connector.capsRequests() {
		p.version.vacate(p.host)
	}
}

// Admission is a request that the circuit breakers have admitted.
type Admission struct {
	pick   Pick
	limits *pool.Limits
	ended  atomic.Bool
}

// Admit takes the pick over for a request on a connection from [Host.Connect], within max_requests. If that is reached, the
// pick ends and the error matches [ErrOverflow]. Pass the hint of the pick: its HighPriority counts here.
func (p Pick) Admit(h Hint) (*Admission, error) {
	p.carry()
	c := p.version.counters()
	limits := &c.breakers[h.routingPriority()].Limits
	if !pool.Take(&limits.Requests, limits.MaxRequests.Load()) {
		c.pool[pool.RqActiveOverflow].Add(1)
		c.overflowed.Add(1)
		p.release()
		return nil, p.wrap(fmt.Errorf("%w: too many requests", ErrOverflow))
	}
	p.issue()
	return &Admission{pick: p, limits: limits}, nil
}

// Done ends the request, as [Pick.Done] would. Only the first call counts.
func (a *Admission) Done(r Result) {
	if a.ended.Swap(true) {
		return
	}
	if a.pick.record(r) {
		a.pick.host.usage().succeeded.Add(1)
	}
	a.limits.Requests.Add(-1)
	a.pick.release()
}

// record counts a result, and reports whether it is a success.
func (p Pick) record(r Result) bool {
	switch {
	case r.Err == nil && r.Failed:
		return p.answered(http.StatusInternalServerError, nil)
	case r.Err == nil:
		return p.answered(r.Status, nil)
	case pool.IsLocalFault(r.Err):
	case isTimeout(r.Err):
		p.countTimeout(r.Err)
		p.failed(outlier.TimedOut)
		p.reported(r.Err)
	case !errors.Is(r.Err, context.Canceled) && !errors.Is(r.Err, ErrOverflow):
		p.failed(outlier.Failed)
		p.reported(r.Err)
	}
	return false
}

// answered counts a response, and reports whether it is a success. A status of 0 stands for any success.
func (p Pick) answered(status int, header http.Header) bool {
	failed := status >= http.StatusInternalServerError
	if failed {
		p.host.usage().failed.Add(1)
	}
	p.version.observe(p.host, outlier.Outcome(max(status, 0)))
	p.tellPolicy(extension.Outcome{Failed: failed, Header: header})
	return !failed
}

func (p Pick) failed(o outlier.Outcome) {
	p.host.usage().failed.Add(1)
	p.version.observe(p.host, o)
	p.tellPolicy(extension.Outcome{Failed: true, Unanswered: true})
}

func (p Pick) tellPolicy(outcome extension.Outcome) {
	observer := p.version.policy.Observer
	if observer == nil {
		return
	}
	outcome.Latency = time.Since(p.version.manager.made) - p.began
	p.version.inform("Observe", func() { observer.Observe(p.host, outcome) })
}

func (p Pick) countTimeout(cause error) {
	stat := rqTimeout
	if errors.Is(cause, ErrPerTryTimeout) {
		stat = rqPerTryTimeout
	}
	p.version.counters().own[stat].Add(1)
	p.host.usage().timedOut.Add(1)
}
