package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// manyDestinations is the number of hosts from which idle ones go without waiting. Clients choose the destinations, and
// the idle time can be centuries.
const manyDestinations = 1 << 14

// destinations makes a host for each address that requests go to, and forgets those that fall idle.
type destinations struct {
	version *Version
	find    func(extension.Demand) (extension.Destination, error)
	idle    time.Duration

	mu      sync.RWMutex
	byAddr  map[destinationKey]*destination
	crowded int  // the number of hosts that brings cleanup forward
	spent   bool // from now on hosts are not kept

	timer *loop.Timer // owned by the loop; nil while there are no hosts
}

// destinationKey is all of a host's addresses. Two names that share only the first must not reach each other's others.
type destinationKey struct {
	first      netip.AddrPort
	additional string
}

func keyOf(to extension.Destination) destinationKey {
	var additional []byte
	for _, a := range to.Additional {
		additional = append(a.AppendTo(additional), ' ')
	}
	return destinationKey{netip.AddrPortFrom(to.Addr.Addr().Unmap(), to.Addr.Port()), string(additional)}
}

type destination struct {
	Host
	recent atomic.Bool // picked since the last cleanup
}

func newDestinations(v *Version, s extension.OnDemand) *destinations {
	return &destinations{version: v, find: s.Destination, idle: max(s.Idle, time.Millisecond), crowded: manyDestinations}
}

func (s *destinations) pick(h *Hint, req *http.Request) (*Host, error) {
	demand := extension.Demand{OriginalDst: h.OriginalDst, HTTP: req}
	to, err := guard.Call(func() (extension.Destination, error) { return s.find(demand) })
	if to.Misnamed {
		s.version.counters().own[originalDstHostInvalid].Add(1)
	}
	if err != nil {
		return nil, destinationError(req, err)
	}
	if !to.Addr.IsValid() {
		return nil, ErrNoHealthyHost
	}
	key := keyOf(to)
	s.mu.RLock()
	d := s.byAddr[key]
	if d != nil {
		d.recent.Store(true)
	}
	s.mu.RUnlock()
	if d == nil {
		d = s.add(key, to.Additional)
	}
	return &d.Host, nil
}

func destinationError(req *http.Request, err error) error {
	_, panicked := errors.AsType[*guard.PanicError](err)
	switch {
	case panicked:
		return fmt.Errorf("%w: the cluster type's Destination: %w", ErrExtension, err)
	case errors.Is(err, extension.ErrFull):
		return fmt.Errorf("%w: %w", ErrOverflow, err)
	case req != nil && req.Context().Err() != nil && errors.Is(err, context.Cause(req.Context())):
		return err
	}
	return fmt.Errorf("%w: %w", ErrNoHealthyHost, err)
}

func (s *destinations) add(to destinationKey, additional []netip.AddrPort) *destination {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.byAddr[to]; d != nil {
		return d
	}
	d := new(destination)
	endpoint := &assignment.Endpoint{Address: assignment.IPAddress(to.first), Weight: 1}
	endpoint.SetAdditionalAddresses(additional)
	d.moveTo(s.version, endpoint, new(assignment.Group))
	d.recent.Store(true)
	if s.spent {
		d.setStanding(removed)
		return d
	}
	if s.byAddr == nil {
		s.byAddr = map[destinationKey]*destination{}
	}
	s.byAddr[to] = d
	s.version.manager.loop.Post(s.added)
	return d
}

func (s *destinations) added() {
	if s.version.ended {
		return
	}
	s.version.cluster.updates.membership++
	s.version.announce()
	s.mu.RLock()
	crowded := len(s.byAddr) >= s.crowded
	s.mu.RUnlock()
	if crowded {
		s.dropIdle(true)
	} else if s.timer == nil {
		s.cleanLater()
	}
}

func (s *destinations) cleanLater() {
	s.timer = s.version.manager.loop.AfterFunc(s.idle, func() { s.dropIdle(false) })
}

// dropIdle forgets the hosts that nothing uses. In a crowd, idle connections and recent picks save none.
func (s *destinations) dropIdle(crowded bool) {
	var dropped []*Host
	s.mu.Lock()
	for to, d := range s.byAddr {
		u := d.used.Load()
		wanted := d.recent.Swap(false) || u != nil && u.connections.Active.Load() > 0
		if d.ActiveRequests() == 0 && (crowded || !wanted) {
			delete(s.byAddr, to)
			dropped = append(dropped, &d.Host)
		}
	}
	left := len(s.byAddr)
	s.crowded = max(manyDestinations, 2*left)
	if left == 0 {
		s.byAddr = nil
	}
	s.mu.Unlock()

	s.timer.Stop()
	s.timer = nil
	if left > 0 {
		s.cleanLater()
	}
	for _, h := range dropped {
		s.version.retire(h)
	}
	if len(dropped) > 0 {
		s.version.cluster.updates.membership++
		s.version.announce()
	}
}

func (s *destinations) members() []member {
	s.mu.RLock()
	members := make([]member, 0, len(s.byAddr))
	for _, d := range s.byAddr {
		members = append(members, member{Host: &d.Host, Endpoint: d.endpoint.Load(), Group: d.group.Load(), Health: lb.Healthy})
	}
	s.mu.RUnlock()
	order.Sort(members, func(a, b member) int { return a.Endpoint.Address.AddrPort().Compare(b.Endpoint.Address.AddrPort()) })
	return members
}

func (*destinations) start() {}

func (s *destinations) succeed(before hostSet) {
	old, ok := before.(*destinations)
	if !ok {
		return
	}
	hosts, same := old.end(), s.version.agrees(old.version, connectionFields)
	for _, d := range hosts {
		d.moveTo(s.version, d.endpoint.Load(), d.group.Load())
		if !same {
			d.dropConnections()
		}
	}
	s.byAddr = hosts // no pick can reach s yet
	if len(hosts) > 0 {
		s.cleanLater()
	}
}

func (s *destinations) stop() {
	for _, d := range s.end() {
		s.version.retire(&d.Host)
	}
}

// end gives up the hosts.
func (s *destinations) end() map[destinationKey]*destination {
	s.timer.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	hosts := s.byAddr
	s.byAddr, s.spent = nil, true
	return hosts
}
