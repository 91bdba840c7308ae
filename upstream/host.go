package upstream

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Host is one endpoint of a cluster. The pointer stays the same for as long as the endpoint stays, also
// through changes of the cluster.
type Host struct {
	own     tally         // a crowded host also has lanes
	carried atomic.Int32  // picks that Dial, RoundTrip or Admit took over, which no longer count in a tally
	state   atomic.Uint32 // its standing

	version  atomic.Pointer[Version] // nil only while it moves to another
	endpoint atomic.Pointer[assignment.Endpoint]
	group    atomic.Pointer[assignment.Group]
	used     atomic.Pointer[hostUsage]

	check *hostCheck // nil unless active checks apply; owned by the loop
}

func (v *Version) newHost() *Host {
	h := new(Host)
	h.version.Store(v)
	return h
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
func (h *Host) ActiveRequests() int64 {
	return h.own.awaitingDone() + h.lanes().awaitingDone() + int64(h.carried.Load()) // spelt out, to spare least request a call
}

// Slot holds what the cluster's policy knows about the host. See [extension.StateOf].
func (h *Host) Slot() *extension.Slot { return &h.usage().policy }

func (h *Host) leaving() bool { return h.check != nil && h.check.leaving }

// hostUsage is what a host needs only once it has traffic.
type hostUsage struct {
	connections pool.HostStats
	outlier     outlier.Host
	// Of the picks that Dial, RoundTrip or Admit took over:
	issued, succeeded atomic.Uint64
	// Of those that ended with Done, the ones that did not succeed:
	unsuccessful atomic.Uint64
	// Of both:
	failed, timedOut atomic.Uint64

	pools   [routingPriorities]atomic.Pointer[pool.Pool]
	claimed atomic.Int64 // places under the host's max_requests
	mu      sync.Mutex
	conns   map[*Conn]struct{} // from Dial and Connect
	// generation rises whenever the connections that are open must take no more requests.
	generation atomic.Uint32

	checkFailure atomic.Pointer[string]
	lastFailure  atomic.Pointer[Failure]
	changed      atomic.Pointer[time.Time] // when its standing last did
	policy       extension.Slot
	metrics      atomic.Pointer[hostMetrics] // nil until a report has one for the control plane
	crowding     crowding

	// The loop owns the rest.
	id             uint64 // in load reports; 0 until the first
	succeededShown uint64
	dropped        []*pool.Pool // those that it has given up, while they drain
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

// dropConnections drains the host's pools, with the connections that they are still opening. Later requests make new ones.
func (h *Host) dropConnections() {
	u := h.used.Load()
	if u == nil {
		return
	}
	u.generation.Add(1)
	for i := range u.pools {
		if p := u.pools[i].Swap(nil); p != nil {
			p.Drain()
			u.dropped = append(u.dropped, p)
		}
	}
	u.dropped = slices.DeleteFunc(u.dropped, (*pool.Pool).Empty)
}

// recycleConnections gives the host's open connections no more requests.
func (h *Host) recycleConnections() {
	if u := h.used.Load(); u != nil {
		u.generation.Add(1)
		h.eachPool((*pool.Pool).Recycle)
	}
}

// cutConnections resets the host's connections from Dial and Connect, with whatever they carry.
func (h *Host) cutConnections() {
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
