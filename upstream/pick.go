package upstream

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"

	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/outlier"
)

// Pick is a chosen host, with one request or connection counted as active on it.
type Pick struct {
	host    *Host
	version *Version // the host's own, also when it was picked through an aggregate
	level   uint32   // in an aggregate, 1 more than the place of the host's priority; otherwise 0
}

// Result is how a request went. The zero value is a success.
type Result struct {
	// Status is the response's HTTP status, or 0 if there is none.
	Status int
	// Err is why no response came. It counts against the host, unless it matches context.Canceled or [ErrOverflow].
	Err error
}

// firstPick acts on the start of traffic, until which checks run at no_traffic_interval.
func (v *Version) firstPick() {
	if v.closed {
		return
	}
	v.cluster.hadTraffic = true
	if v.checks != nil {
		v.checks.checker.TrafficStarted()
	}
	if v.cluster.serving.Load() == v {
		v.offerShortcut()
	}
}

func (c *Cluster) pick(h *Hint, req *http.Request) (Pick, error) {
	v := c.serving.Load()
	if v == nil {
		return Pick{}, c.refuse(ErrUnknownCluster)
	}
	if drops := v.drops.Load(); drops != 0 && rand.Uint32N(1_000_000) < drops {
		v.usage().counters.own[rqDropOverload].Add(1)
		return Pick{}, c.refuse(ErrDropped)
	}

	p := Pick{version: v}
	var header http.Header
	if req != nil {
		header = req.Header
	}
	if o := v.originalDst; o != nil && o.forward != nil {
		var err error
		if p.host, err = v.pickForward(req); err != nil {
			return Pick{}, c.refuse(err)
		}
	} else if o != nil {
		p.host = v.pickOriginalDst(h.OriginalDst, header)
	} else {
		request := lb.Request[*Host]{Hash: h.Hash, HasHash: h.HasHash}
		if h.Subset != nil {
			request.Subset = h.Subset.criteria
		}
		if a := h.Avoid; a != nil {
			request.Avoid, request.Retries, request.AvoidPriorities = a.Host, a.Repicks, a.Priorities
		}
		if v.aggregate != nil {
			p.version, p.level = v.aggregate.choose(&request, v.policy)
		}
		if owner := p.version; owner != nil {
			owner.wake()
			if req != nil && !h.HasHash && owner.policy.Hashes() {
				request.Hash, request.HasHash, _ = cmp.Or(owner.hash, v.hash).Hash(req, h.Downstream)
			}
			if owner.bounded {
				request.Active = owner.usage().picks.Load()
			}
			if p.host = owner.pickOverride(header, h.Attempt); p.host == nil {
				p.host, _ = owner.balancer.Pick(&request)
			}
		}
	}
	if p.host == nil {
		v.usage().counters.own[cxNoneHealthy].Add(1)
		return Pick{}, c.refuse(ErrNoHealthyHost)
	}

	p.host.picks.Add(1)
	if p.version.bounded {
		p.version.usage().picks.Add(1)
	}
	if !p.version.picked.Load() && !p.version.picked.Swap(true) {
		c.manager.loop.Post(p.version.firstPick)
	}
	return p, nil
}

// Host returns the chosen host.
func (p Pick) Host() *Host { return p.host }

// Priority returns the priority from which the host was taken. An aggregate cluster numbers its members' priorities
// from 0, end to end.
func (p Pick) Priority() uint32 {
	if p.level > 0 {
		return p.level - 1
	}
	return p.host.group.Load().Priority
}

// Done ends a pick whose caller used a transport of its own. It feeds the host's load, its statistics and outlier
// detection. Circuit breakers guard Hearth's own connections, and so do not apply.
//
// On the zero Pick, which comes with an error, Done does nothing. A second Done counts as one more request.
func (p Pick) Done(r Result) {
	if p.host == nil {
		return
	}
	if r.Err != nil || r.Status >= http.StatusInternalServerError || p.version.ejections != nil {
		p.record(r)
	}
	if p.host.dones.Add(1) > p.host.picks.Load() { // or the host would look less busy than it is, for good
		p.host.picks.Add(1)
	} else if p.version.bounded {
		p.version.usage().picks.Add(-1)
	}
}

func (p Pick) record(r Result) {
	if r.Err != nil || r.Status >= http.StatusInternalServerError {
		p.host.usage().spoiled.Add(1)
	}
	switch {
	case r.Err == nil:
		p.answered(r.Status)
	case isTimeout(r.Err):
		p.timedOut(r.Err)
	case !errors.Is(r.Err, context.Canceled) && !errors.Is(r.Err, ErrOverflow):
		p.failed(outlier.Failed)
	}
}

// answered counts a response, and reports whether it is a success. A status of 0 stands for any success.
func (p Pick) answered(status int) bool {
	if status >= http.StatusInternalServerError {
		p.failed(outlier.Outcome(status))
		return false
	}
	p.version.observe(p.host, outlier.Outcome(max(status, 0)))
	return true
}

func (p Pick) failed(o outlier.Outcome) {
	p.host.usage().failed.Add(1)
	p.version.observe(p.host, o)
}

func (p Pick) timedOut(cause error) {
	p.countTimeout(cause)
	p.failed(outlier.TimedOut)
}

func (p Pick) countTimeout(cause error) {
	stat := rqTimeout
	if errors.Is(cause, ErrPerTryTimeout) {
		stat = rqPerTryTimeout
	}
	p.version.usage().counters.own[stat].Add(1)
	p.host.usage().timedOut.Add(1)
}

// carry takes the pick over for Dial or RoundTrip, which end it with release.
func (p Pick) carry() {
	p.host.carried.Add(1)
	p.host.picks.Add(^uint64(0))
	p.version.usage().counters.own[rqActive].Add(1)
}

// issue counts a carried pick that the circuit breakers have admitted.
func (p Pick) issue() {
	p.host.usage().issued.Add(1)
	p.version.usage().counters.own[rqTotal].Add(1)
}

func (p Pick) release() {
	u := p.version.usage()
	p.host.carried.Add(-1)
	u.counters.own[rqActive].Add(-1)
	if p.version.bounded {
		u.picks.Add(-1)
	}
}

func (p Pick) wrap(err error) error { return &clusterError{p.version.name, p.host, err} }
