package extension

import (
	"iter"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/common/v3"

	"github.com/hearth/hearth/upstream/assignment"
)

// Balancing is a cluster's policy, and what it asks of the steps before it.
type Balancing struct {
	// Algorithm is required. Clusters whose algorithms are equal under == may share one.
	Algorithm Algorithm
	// Locality is the policy's locality_lb_config, which stands in that field of its message. It may be nil.
	Locality *commonv3.LocalityLbConfig
	// Hashing makes the request's hash choose the priority, and offers each priority whole: locality weights go into the
	// candidates' weights, degraded hosts are offered only in panic, and routing is not zone aware.
	Hashing bool
	// HashPolicy, if set, is how a request is hashed in place of its route's way.
	HashPolicy []*routev3.RouteAction_HashPolicy
	// UsesSince and UsesActive ask for [Candidate.Since] and [Request.Active], which are not free.
	UsesSince, UsesActive bool
	// Gauges names the statistics, after "cluster.NAME.", that [Offer.SetGauges] sets.
	Gauges []string
	// LoadStream, if set, has a [LoadObserver] get its reports out of band, and not from responses.
	LoadStream *LoadStream
}

// LoadStream asks each host for ORCA reports, on a gRPC stream of its own, from the cluster's first pick on.
type LoadStream struct {
	// Period is how often the host is to report.
	Period time.Duration
	// Port replaces the host's, unless it is 0.
	Port uint16
	// Authority defaults to the endpoint's hostname, or else its address.
	Authority string
	// SocketMatch, if set, chooses among transport_socket_matches in place of the endpoint's metadata.
	SocketMatch assignment.Metadata
}

// Algorithm makes pickers. One that also is an [Observer] learns how its picks went.
type Algorithm interface {
	// NewPicker is called by the first pick that reaches a list of hosts, and by the first after each update of the
	// cluster. A cluster has a list for each subset, priority and locality, and calls for different lists may overlap.
	NewPicker(Offer) Picker
}

// Offer is one list of eligible hosts.
type Offer struct {
	// Hosts is never empty. The picker may keep it.
	Hosts Hosts
	// Candidates describes each of Hosts, with its index. Use it only before NewPicker returns. A policy that can do without
	// it takes the same time for any number of hosts.
	Candidates iter.Seq2[int, Candidate]
	// EqualWeights says that all candidates have the same weight.
	EqualWeights bool
	// Previous is this list's last picker, or nil. Picks may still be using it.
	Previous Picker
	// Reserve asks for the memory of a large table, in bytes, from the budget that the server's tables share. It returns
	// from least to want. The reservation replaces that of Previous. Call it only before NewPicker returns.
	Reserve func(least, want int) int
	// SetGauges takes a value for each of [Balancing.Gauges]. The last call for any list of the cluster counts.
	SetGauges func(values ...uint64)
}

// Candidate is a host on offer.
type Candidate struct {
	Host Host
	// Endpoint has the host's address and metadata as of this update.
	Endpoint *assignment.Endpoint
	// Weight is the endpoint's. Under [Balancing.Hashing] it is the host's share of the list, from 0 to 1.
	Weight float64
	// Since is when the host joined or last recovered. It is zero for one that is not healthy, or was there all along.
	Since time.Time
}

// Host is an *upstream.Host. It compares equal for as long as the endpoint stays in its cluster.
type Host interface {
	Addr() net.Addr
	// ActiveRequests is the number of the host's picks that have not ended.
	ActiveRequests() int64
	// Slot is for [StateOf].
	Slot() *Slot
}

// Slot holds what a policy knows about a host. The zero value is empty.
type Slot struct{ state atomic.Pointer[any] }

// StateOf returns the T that lives as long as the host. It starts as zero, and again if another type has been asked for.
// Many goroutines may use it at once.
func StateOf[T any](h Host) *T {
	slot := h.Slot()
	for {
		held := slot.state.Load()
		if held != nil {
			if state, ok := (*held).(*T); ok {
				return state
			}
		}
		slot.state.CompareAndSwap(held, new(any(new(T))))
	}
}

// Picker chooses among the hosts of one [Offer].
type Picker interface {
	// Pick returns an index into [Offer.Hosts], or [None]. It is called from many goroutines at once.
	Pick(Request) int
}

// None from a picker fails the request with upstream.ErrNoHealthyHost.
const None = -1

// PickerFunc is a function as a [Picker].
type PickerFunc func(Request) int

// Pick calls f.
func (f PickerFunc) Pick(r Request) int { return f(r) }

// Request is what a picker knows about one pick.
type Request struct {
	// Hash is the request's key. Under [Balancing.Hashing] it is random for a request that has none, and otherwise 0.
	Hash uint64
	// Refused counts the hosts that a retry has turned down in this pick.
	Refused int
	// Active is the whole cluster's active requests, under [Balancing.UsesActive].
	Active int64
	// HTTP is nil unless the pick is for an HTTP request. It is only for reading, during the call.
	HTTP *http.Request
}

// Observer is an [Algorithm] that learns from results.
type Observer interface {
	// Observe is called on the request's goroutine, once for each pick whose result says something about the host.
	Observe(Host, Outcome)
}

// LoadObserver is an [Algorithm] that learns from the ORCA reports of hosts.
type LoadObserver interface {
	// ObserveLoad is called from many goroutines at once. The report is only for reading, and its values may be absurd.
	ObserveLoad(Host, *orcav3.OrcaLoadReport)
}

// Outcome is how a pick went.
type Outcome struct {
	// Latency runs from the pick to the response's headers, the connection, the failure or Done.
	Latency time.Duration
	// Failed is set for a server error, a timeout, and a connection that failed.
	Failed bool
	// Unanswered is set for those of the failures that brought no response.
	Unanswered bool
	// Header is that of an HTTP response that Hearth received, or nil. It is only for reading, during the call.
	Header http.Header
}
