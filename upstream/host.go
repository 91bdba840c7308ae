package upstream

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Host is one endpoint of a cluster. The pointer stays the same for as long as the endpoint stays.
type Host struct {
	// A pick and its Done cost one addition each, and the totals follow from the same two counters.
	picks, dones atomic.Uint64
	carried      atomic.Int32 // picks that Dial or RoundTrip took over, which no longer count in picks
	gone         atomic.Bool  // it has left the cluster

	endpoint atomic.Pointer[assignment.Endpoint]
	group    atomic.Pointer[assignment.Group]
	used     atomic.Pointer[hostUsage]

	// The loop owns the rest.
	check   *hostCheck // nil unless active checks apply
	origin  int32      // which endpoint of load_assignment gave it
	leaving bool       // no longer listed, but kept until it fails a check
	seen    bool       // scratch for reconcile
}

// Addr returns the network ("tcp" or "unix") and address to dial.
func (h *Host) Addr() net.Addr { return &h.endpoint.Load().Address }

// Hostname returns the endpoint's hostname, or the DNS name that it came from. It may be empty.
func (h *Host) Hostname() string { return h.endpoint.Load().Hostname() }

// Metadata decodes one namespace of the endpoint's filter_metadata, such as "envoy.lb". It is nil if absent.
func (h *Host) Metadata(namespace string) *structpb.Struct {
	return h.endpoint.Load().Metadata.Struct(namespace)
}

// ActiveRequests returns the number of the host's picks that have not ended.
func (h *Host) ActiveRequests() int64 { return h.awaitingDone() + int64(h.carried.Load()) }

func (h *Host) awaitingDone() int64 {
	dones := h.dones.Load() // first, so that a race cannot make the difference negative
	return max(0, int64(h.picks.Load()-dones))
}

// hostUsage is what a host needs only once it has traffic.
type hostUsage struct {
	connections pool.HostStats
	outlier     outlier.Host
	// Of the picks that Dial or RoundTrip took over:
	issued, succeeded atomic.Uint64
	// Of those that ended with Done, the ones that did not succeed:
	spoiled atomic.Uint64
	// Of both:
	failed, timedOut atomic.Uint64

	pools [routingPriorities]atomic.Pointer[pool.Pool]
	mu    sync.Mutex
	conns map[*conn]struct{} // from Dial

	// The loop owns the rest.
	id             uint64 // in load reports; 0 until the first
	succeededShown uint64
}

func (h *Host) usage() *hostUsage { return ensure(&h.used, zero[hostUsage]) }

// eachPool calls f for the pools that the host has made.
func (h *Host) eachPool(f func(*pool.Pool)) {
	if u := h.used.Load(); u != nil {
		for i := range u.pools {
			if p := u.pools[i].Load(); p != nil {
				f(p)
			}
		}
	}
}

// dropPools drains the host's pools, with the connections that they are still opening. Later requests make new ones.
func (h *Host) dropPools() {
	u := h.usage()
	for i := range u.pools {
		if p := u.pools[i].Swap(nil); p != nil {
			p.Drain()
		}
	}
}

// cut closes the host's connections at once, with whatever they carry.
func (h *Host) cut() {
	h.eachPool((*pool.Pool).Reset)
	if u := h.used.Load(); u != nil {
		u.mu.Lock()
		conns := slices.Collect(maps.Keys(u.conns))
		u.mu.Unlock()
		for _, c := range conns {
			c.abort()
		}
	}
}

func (h *Host) ejected() bool {
	u := h.used.Load()
	return u != nil && u.outlier.Ejected()
}
