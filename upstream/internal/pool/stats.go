package pool

import (
	"sync/atomic"

	"github.com/hearth/hearth/internal/stats"
)

// Limits is the circuit breaker of one cluster and routing priority, shared by the pools of all its hosts. The maxima
// may change at any time; 0 means none allowed, not unlimited.
type Limits struct {
	MaxConnections     atomic.Uint32
	MaxHostConnections atomic.Uint32
	MaxPending         atomic.Uint32
	MaxRequests        atomic.Uint32

	Connections atomic.Int64 // open or being opened; connections made outside a pool belong here too
	Pending     atomic.Int64 // requests that wait for a connection
	Requests    atomic.Int64 // requests that have one
}

// HostStats counts the connections of one host, over all its pools.
type HostStats struct {
	Total       atomic.Uint64
	ConnectFail atomic.Uint64
	Active      atomic.Int64 // open or being opened; what MaxHostConnections limits
}

// Stat is an index into [Stats] and [Columns].
type Stat int

// The statistics of a cluster's connections, in the order of [Columns].
const (
	CxTotal Stat = iota
	CxActive
	CxHTTP1Total
	CxHTTP2Total
	CxConnectFail
	CxConnectTimeout
	CxOverflow
	CxIdleTimeout
	CxMaxRequests
	CxMaxDurationReached
	CxProtocolError
	CxRxBytesTotal
	CxTxBytesTotal
	CxDestroy
	CxDestroyLocal
	CxDestroyRemote
	CxDestroyWithActiveRq
	CxDestroyLocalWithActiveRq
	CxDestroyRemoteWithActiveRq
	RqPendingTotal
	RqPendingActive
	RqPendingOverflow
	RqActiveOverflow
	RqPendingFailureEject
	RqCancelled
	RqMaxDurationReached
	RqRxReset
	RqTxReset
	numStats
)

// Stats holds the statistics of one cluster's connections.
type Stats [numStats]atomic.Int64

// Columns names the statistics, by [Stat].
func Columns() []stats.Column {
	return []stats.Column{
		CxTotal:                     {Name: "upstream_cx_total"},
		CxActive:                    {Name: "upstream_cx_active", Kind: stats.Gauge},
		CxHTTP1Total:                {Name: "upstream_cx_http1_total"},
		CxHTTP2Total:                {Name: "upstream_cx_http2_total"},
		CxConnectFail:               {Name: "upstream_cx_connect_fail"},
		CxConnectTimeout:            {Name: "upstream_cx_connect_timeout"},
		CxOverflow:                  {Name: "upstream_cx_overflow"},
		CxIdleTimeout:               {Name: "upstream_cx_idle_timeout"},
		CxMaxRequests:               {Name: "upstream_cx_max_requests"},
		CxMaxDurationReached:        {Name: "upstream_cx_max_duration_reached"},
		CxProtocolError:             {Name: "upstream_cx_protocol_error"},
		CxRxBytesTotal:              {Name: "upstream_cx_rx_bytes_total"},
		CxTxBytesTotal:              {Name: "upstream_cx_tx_bytes_total"},
		CxDestroy:                   {Name: "upstream_cx_destroy"},
		CxDestroyLocal:              {Name: "upstream_cx_destroy_local"},
		CxDestroyRemote:             {Name: "upstream_cx_destroy_remote"},
		CxDestroyWithActiveRq:       {Name: "upstream_cx_destroy_with_active_rq"},
		CxDestroyLocalWithActiveRq:  {Name: "upstream_cx_destroy_local_with_active_rq"},
		CxDestroyRemoteWithActiveRq: {Name: "upstream_cx_destroy_remote_with_active_rq"},
		RqPendingTotal:              {Name: "upstream_rq_pending_total"},
		RqPendingActive:             {Name: "upstream_rq_pending_active", Kind: stats.Gauge},
		RqPendingOverflow:           {Name: "upstream_rq_pending_overflow"},
		RqActiveOverflow:            {Name: "upstream_rq_active_overflow"},
		RqPendingFailureEject:       {Name: "upstream_rq_pending_failure_eject"},
		RqCancelled:                 {Name: "upstream_rq_cancelled"},
		RqMaxDurationReached:        {Name: "upstream_rq_max_duration_reached"},
		RqRxReset:                   {Name: "upstream_rq_rx_reset"},
		RqTxReset:                   {Name: "upstream_rq_tx_reset"},
	}
}

// AppendValues appends the current values, by [Stat].
func (s *Stats) AppendValues(values []uint64) []uint64 {
	for i := range s {
		values = append(values, uint64(max(0, s[i].Load())))
	}
	return values
}

func (s *Stats) countDestroyed(remote, busy bool) {
	side, sideBusy := CxDestroyLocal, CxDestroyLocalWithActiveRq
	if remote {
		side, sideBusy = CxDestroyRemote, CxDestroyRemoteWithActiveRq
	}
	s[CxDestroy].Add(1)
	s[side].Add(1)
	if busy {
		s[CxDestroyWithActiveRq].Add(1)
		s[sideBusy].Add(1)
	}
}

// Take adds one to n unless it has reached the limit.
func Take(n *atomic.Int64, limit uint32) bool {
	for {
		now := n.Load()
		if now >= int64(limit) {
			return false
		}
		if n.CompareAndSwap(now, now+1) {
			return true
		}
	}
}
