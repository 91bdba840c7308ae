package upstream

import (
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// reconcile makes the hosts those of the assignment. A host that stays keeps all that is known about it.
func (b *balanced) reconcile() {
	was := b.listing()
	switch {
	case b.assigned.Parts() == nil:
		b.reconcileWhole(was)
	case was == nil || was.parts == nil || b.dirty, !b.reconcileParts(was, true):
		b.reconcileParts(was, false)
	}
}

func (b *balanced) reconcileWhole(was *listing) {
	t, next := b.newTurnover(was.members()), make([]member, 0, b.assigned.Len())
	for group, endpoint := range b.assigned.All() {
		next = t.relist(next, t.claim(b.identify(endpoint)), group, endpoint)
	}
	next = t.release(next)
	b.commit(&listing{blocks: lb.OneBlock(b.refresh(next))})
	b.finishChange(t.dropped, t.added)
}

// reconcileParts makes a block for each part. With share, it makes them only for the parts that are new. It then reports false,
// and changes nothing, if one of those repeats an address of a part that stays.
func (b *balanced) reconcileParts(was *listing, share bool) bool {
	parts := b.assigned.Parts()
	blocks, index := make([]*block, len(parts), len(parts)+1), &partIndex{sources: append(slices.Clip(parts), nil)}
	var t turnover
	if share {
		t, index.addresses = b.newTurnover(was.share(parts, blocks)), was.parts.addresses
	} else {
		t, index.addresses = b.newTurnover(was.members()), make(map[assignment.Address]struct{}, b.assigned.Len())
	}
	origins, repeated, ok := t.claimParts(parts, blocks, index.addresses)
	if !ok {
		return false
	}
	for i, p := range parts {
		if blocks[i] != nil {
			continue
		}
		members := make([]member, 0, len(p.Endpoints))
		for j := range p.Endpoints {
			e := &p.Endpoints[j]
			members = t.relist(members, origins[j], &b.assigned.Groups[p.Group], e)
			if origins[j] == nobody || !share {
				index.addresses[e.Address] = struct{}{}
			}
			if repeated[e.Address] {
				index.sources[i] = nil
			}
		}
		blocks[i], origins = &block{Members: b.refresh(members)}, origins[len(p.Endpoints):]
	}
	if lingering := b.refresh(t.release(nil)); len(lingering) > 0 {
		blocks = append(blocks, &block{Members: lingering})
		for _, m := range lingering {
			index.addresses[m.Endpoint.Address] = struct{}{}
		}
	}
	b.commit(&listing{blocks: blocks, parts: index})
	b.finishChange(t.dropped, t.added)
	return true
}

// turnover takes some members to their next listing.
type turnover struct {
	roster
	now     *time.Time
	added   bool
	dropped []*Host
}

func (b *balanced) newTurnover(old []member) turnover {
	return turnover{roster: b.newRoster(old), now: new(time.Now())}
}

// claimParts claims each endpoint of the parts that have no block yet. It fails at an address that is listed, but not in the roster.
func (t *turnover) claimParts(parts []*assignment.Part, blocks []*block, listed map[assignment.Address]struct{}) (origins []int, repeated map[assignment.Address]bool, ok bool) {
	origins, repeated = make([]int, 0, len(t.members)+1), map[assignment.Address]bool{}
	for i, p := range parts {
		if blocks[i] != nil {
			continue
		}
		for j := range p.Endpoints {
			address := p.Endpoints[j].Address
			origin := t.claim(address)
			switch origin {
			case claimed:
				repeated[address] = true
			case nobody:
				if _, elsewhere := listed[address]; elsewhere {
					return nil, nil, false
				}
			}
			origins = append(origins, origin)
		}
	}
	return origins, repeated, true
}

// relist appends the member for an endpoint, given what the roster said of it.
func (t *turnover) relist(next []member, origin int, group *assignment.Group, endpoint *assignment.Endpoint) []member {
	b := t.set
	var m member
	switch {
	case origin >= 0:
		m = t.members[origin]
		m.Since = age(m, endpoint, t.now)
	case origin == claimed && b.subscribed: // of duplicates the first wins
		return next
	default:
		m, t.added = member{Host: b.newHost(), Since: t.now}, true
	}
	was, wasIn := m.Host.endpoint.Swap(endpoint), m.Host.group.Swap(group)
	if was != nil && b.reroutes(m.Host, was, wasIn) {
		m.Host.dropConnections() // a host that now wants TLS must not go on getting plaintext
	}
	b.relistCheck(m.Host, was, wasIn)
	return append(next, m)
}

// release drops the members that nothing has claimed, apart from those that linger, which it appends.
func (t *turnover) release(next []member) []member {
	for i, m := range t.members {
		switch {
		case t.taken[i]:
		case t.set.lingers(m.Host):
			m.Host.check.leaving = true
			next = append(next, m)
		default:
			t.dropped = append(t.dropped, m.Host)
		}
	}
	return next
}

// age returns when a member's slow start began, given its latest endpoint. A host that was listed as down is cold again.
func age(m member, latest *assignment.Endpoint, now *time.Time) *time.Time {
	if listedHealth(m.Endpoint) >= lb.Unhealthy && listedHealth(latest) < lb.Unhealthy {
		return now
	}
	return m.Since
}

// reroutes reports whether a host's connections, which were made for an earlier listing, would now be made otherwise.
func (b *balanced) reroutes(h *Host, was *assignment.Endpoint, wasIn *assignment.Group) bool {
	if h.used.Load() == nil {
		return false
	}
	is, isIn := h.endpoint.Load(), h.group.Load()
	socket := b.connector.socketFor(is.Metadata, isIn.Metadata)
	return was.Hostname() != is.Hostname() || b.connector.socketFor(was.Metadata, wasIn.Metadata) != socket || !b.sameWay(socket, h, was, wasIn)
}

// sameWay reports whether a socket still leads to a host as it did under an earlier listing: through the same proxy, and to
// addresses that are still the host's. As in Envoy, a logical host keeps its connections whatever its name resolves to.
func (b *balanced) sameWay(socket *tlsconf.Upstream, h *Host, was *assignment.Endpoint, wasIn *assignment.Group) bool {
	now := route{b.Version, h.endpoint.Load(), h.group.Load()}
	withdrawn := func(a assignment.Address) bool { return !slices.Contains(now.endpoint.AdditionalAddresses(), a) }
	logical := b.watcher != nil && !b.watcher.logical.IsZero()
	return now.sameProxy(route{b.Version, was, wasIn}, socket) && (logical || !slices.ContainsFunc(was.AdditionalAddresses(), withdrawn))
}

// lingers reports whether a host that is no longer listed goes on serving until it fails a check.
func (b *balanced) lingers(h *Host) bool {
	status := h.endpoint.Load().Health
	return h.check != nil && h.check.Healthy && !b.removeAtOnce &&
		status != corev3.HealthStatus_UNHEALTHY && status != corev3.HealthStatus_TIMEOUT
}
