package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/policy"
)

// Pick is a chosen host, with one request or connection counted as active on it.
type Pick struct {
	host    *Host
	version *Version      // the host's own, also when it was picked through an aggregate
	began   time.Duration // since the manager was made; set only if the policy observes results
	place   pickPlace
}

// pickPlace is one field of a Pick, because the compiler keeps a struct in registers only if it has at most four.
type pickPlace struct {
	level uint32 // in an aggregate, 1 more than the place of the host's priority; otherwise 0
	lane  lane
}

// shortcut is the one list in which a serving version's picks end, while nothing is left to decide but the policy's choice. So
// it is in most clusters, under any built-in policy.
type shortcut struct {
	list    *lb.List[*Host]
	version *Version
	hashes  bool
	// A policy that reads the hosts' load would have to visit every lane.
	readsLoad bool
	crowded   atomic.Bool // some host has lanes; until then no pick looks for them
}

// offerShortcut opens or closes the short way for the serving version. Call it on the loop.
func (v *Version) offerShortcut() {
	var s *shortcut
	b, p := v.balanced(), v.policy
	if b != nil && v.closure() == nil && v.picked.Load() && b.drops.Load() == 0 && p.Observer == nil && p.OverrideHeaders == nil && !p.UsesActive &&
		!p.Foreign && !v.connector.capsRequests() && v.manager.options.Fetch == nil {
		if list := b.balancer.Only(); list != nil {
			s = &shortcut{list: list, version: v, hashes: p.Hashes, readsLoad: policy.IsLeastRequest(p.Algorithm)}
		}
	}
	v.cluster.shortcut.Store(s)
}

// take is the way of Pick, PickFor and RoundTrip. It may wait only for a request, which can be nil.
func (c *Cluster) take(h *Hint, req *http.Request) (Pick, error) {
	if s := c.shortcut.Load(); s != nil && h.Avoid == nil && h.Override == nil && (h.HasHash || !s.hashes) {
		if picker, hosts := s.list.Picker(); picker != nil {
			host := hosts.At(picker.Pick(extension.Request{Hash: h.Hash, HTTP: req})).(*Host) // no built-in policy refuses or strays
			p := Pick{host: host, version: s.version}
			if s.crowded.Load() {
				p.place.lane = s.countInLane(host)
			}
			if p.place.lane == 0 {
				if picks := host.own.picks.Add(1); picks%lookEvery == 0 {
					s.look(host, picks)
				}
			}
			return p, nil
		}
	}
	if req == nil {
		return c.pick(h, nil)
	}
	return c.pickInLine(req.Context(), h, req)
}

// firstPick acts on the start of traffic, until which checks run at no_traffic_interval.
func (v *Version) firstPick() {
	if v.ended {
		return
	}
	v.cluster.hadTraffic = true
	if b := v.balanced(); b != nil && b.checks != nil {
		b.checks.checker.TrafficStarted()
	}
	if v.cluster.serving.Load() != v {
		return
	}
	v.offerShortcut()
	if b := v.balanced(); b != nil {
		b.syncLoadStreams()
		b.notePanic()
	}
}

// pick takes every step of a pick, and never waits for a cluster or a host. The request may be nil.
func (c *Cluster) pick(h *Hint, req *http.Request) (Pick, error) {
	warming := c.warming.Load() // first, because a version serves before it ceases to warm
	v := c.serving.Load()
	if v == nil {
		return Pick{}, c.absence(warming)
	}
	if cause := v.closure(); cause != nil {
		return Pick{}, v.refusePick(fmt.Errorf("%w: the cluster is closed: %w", ErrNoHealthyHost, cause))
	}
	p := Pick{version: v}
	var err error
	switch set := v.hosts.(type) {
	case *balanced:
		if drops := set.drops.Load(); drops != 0 && rand.Uint32N(1_000_000) < drops {
			v.counters().own[rqDropOverload].Add(1)
			return Pick{}, c.refuse(ErrDropped)
		}
		request := h.request()
		p.host, err = set.pick(&request, h, req, nil)
		if err != nil || p.host.Condition() != Serving {
			set.suspectPanic()
		}
	case *aggregate:
		if set.byAttempt {
			return set.pickByAttempt(h, req)
		}
		p, err = set.pick(h, req)
	case *destinations:
		p.host, err = set.pick(h, req)
	}
	if err != nil {
		return Pick{}, v.refusePick(err)
	}

	owner := p.version
	p.host.own.picks.Add(1)
	if owner.policy.UsesActive {
		owner.counters().picks.Add(1)
	}
	if owner.policy.Observer != nil {
		p.began = time.Since(c.manager.made)
	}
	if !owner.picked.Load() && !owner.picked.Swap(true) {
		c.manager.loop.Post(owner.firstPick)
	}
	return p, nil
}

func (h *Hint) request() lb.Request[*Host] {
	request := lb.Request[*Host]{Hash: h.Hash, HasHash: h.HasHash}
	if h.Subset != nil {
		request.Subset = h.Subset.criteria
	}
	if a := h.Avoid; a != nil {
		request.Avoid, request.Retries, request.AvoidPriorities = a.Host, a.Repicks, a.Priorities
	}
	return request
}

// pick hashes a request that has no hash by the cluster's own policy, or else by outer.
func (b *balanced) pick(request *lb.Request[*Host], h *Hint, req *http.Request, outer *HashPolicy) (*Host, error) {
	b.wake()
	if o := h.override(); o != nil {
		host := b.overriding(o.Address)
		switch {
		case host != nil && b.claim(host):
			return host, nil
		case o.Strict && host != nil:
			return nil, hostsFullError{b.Version}
		case o.Strict:
			return nil, errOverrideUnfit
		}
	}
	if req != nil {
		if host := b.pickOverride(req.Header, h.Attempt); host != nil && b.claim(host) {
			return host, nil
		}
		if !h.HasHash && b.policy.Hashes {
			request.Hash, request.HasHash, _ = cmp.Or(b.hash, outer).Hash(req, h.Downstream)
		}
	}
	if b.policy.UsesActive {
		request.Active = b.counters().picks.Load()
	}
	host, err := b.balance(request, req)
	if err != nil {
		return nil, balancerError(err)
	}
	if !b.claim(host) {
		return b.pickSpare(*request, req)
	}
	return host, nil
}

// balance asks the balancer, and so the policy.
func (b *balanced) balance(request *lb.Request[*Host], req *http.Request) (*Host, error) {
	if b.policy.Foreign {
		calls, err := b.enterPolicy()
		if err != nil {
			return nil, err
		}
		defer calls.Add(-1)
	}
	return b.balancer.Pick(request, req)
}

func balancerError(err error) error {
	if errors.Is(err, lb.ErrNoHost) {
		return ErrNoHealthyHost
	}
	return fmt.Errorf("%w: %w", ErrExtension, err)
}

func (v *Version) refusePick(err error) error {
	switch {
	case errors.Is(err, ErrExtension):
		v.extensionFailed(err)
		v.counters().own[cxNoneHealthy].Add(1)
	case errors.Is(err, ErrNoHealthyHost):
		v.counters().own[cxNoneHealthy].Add(1)
	}
	return v.cluster.refuse(err)
}

// extensionFailed logs the first fault that a cluster's requests meet, since there may be one for each.
func (v *Version) extensionFailed(err error) {
	if !v.counters().faultLogged.Swap(true) {
		v.manager.options.Logger.Error("an extension failed during a request", "cluster", v.name, "error", err)
	}
}

// Host returns the chosen host.
func (p Pick) Host() *Host { return p.host }

// Cluster returns the cluster that has the host. After a pick from an aggregate, that is the member.
func (p Pick) Cluster() *Cluster { return p.version.cluster }

// Priority returns the priority from which the host was taken. An aggregate cluster numbers its members' priorities
// from 0, end to end.
func (p Pick) Priority() uint32 {
	if level := p.place.level; level > 0 {
		return level - 1
	}
	return p.host.group.Load().Priority
}

// carry takes the pick over for Dial, RoundTrip or Admit, which end it with release.
func (p Pick) carry() {
	p.host.carried.Add(1)
	p.tally().picks.Add(^uint64(0))
	p.version.counters().own[rqActive].Add(1)
}

// issue counts a carried pick that the circuit breakers have admitted.
func (p Pick) issue() {
	p.host.usage().issued.Add(1)
	p.version.counters().own[rqTotal].Add(1)
}

func (p Pick) release() {
	c := p.version.counters()
	p.host.carried.Add(-1)
	c.own[rqActive].Add(-1)
	if p.version.policy.UsesActive {
		c.picks.Add(-1)
	}
	if p.version.connector.capsRequests() {
		p.version.vacate(p.host)
	}
}

func (p Pick) wrap(err error) error { return p.version.manager.failure(p.version.name, p.host, err) }
