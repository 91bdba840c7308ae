package upstream

import (
	"iter"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Status describes the version as Envoy's /clusters does, apart from added_via_api and [Manager.HostStatuses].
func (v *Version) Status() *adminv3.ClusterStatus {
	v.open()
	s := &adminv3.ClusterStatus{
		Name: v.name, ObservabilityName: v.statName, EdsServiceName: v.ServiceName(), CircuitBreakers: new(clusterv3.CircuitBreakers),
	}
	for priority, l := range v.limits {
		s.CircuitBreakers.Thresholds = append(s.CircuitBreakers.Thresholds, &clusterv3.CircuitBreakers_Thresholds{
			Priority:           corev3.RoutingPriority(priority),
			MaxConnections:     wrapperspb.UInt32(l.connections),
			MaxPendingRequests: wrapperspb.UInt32(l.pending),
			MaxRequests:        wrapperspb.UInt32(l.requests),
			MaxRetries:         wrapperspb.UInt32(l.retries),
		})
	}
	if b := v.balanced(); b != nil && b.ejections != nil && b.ejections.detector != nil {
		s.SuccessRateEjectionThreshold = percent(b.ejections.detector.Threshold(outlier.External))
		s.LocalOriginSuccessRateEjectionThreshold = percent(b.ejections.detector.Threshold(outlier.Local))
	}
	return s
}

// HostStatuses describes the hosts of a serving cluster as Envoy's /clusters does. It visits the loop for a few at a time, so
// a large cluster holds up no update and takes no memory. Call it off the loop, and keep no host: see [Manager.Peek].
func (m *Manager) HostStatuses(name string) iter.Seq2[*Host, *adminv3.HostStatus] {
	return func(yield func(*Host, *adminv3.HostStatus) bool) {
		v := m.Cluster(name).serving.Load()
		if v == nil {
			return
		}
		for members := range slices.Chunk(v.peek(), statusChunk) {
			statuses := make([]*adminv3.HostStatus, len(members))
			describe := func() {
				for i, member := range members {
					statuses[i] = hostStatus(member)
				}
			}
			if !m.loop.Do(describe) {
				return
			}
			for i, s := range statuses {
				if !yield(members[i].Host, s) {
					return
				}
			}
		}
	}
}

const statusChunk = 128

func percent(value float64, known bool) *typev3.Percent {
	if !known {
		return nil
	}
	return &typev3.Percent{Value: max(value, 0)}
}

func hostStatus(m member) *adminv3.HostStatus {
	h := m.Host
	health := &adminv3.HostHealthStatus{EdsHealthStatus: m.Endpoint.Health, FailedOutlierCheck: h.ejected(), PendingDynamicRemoval: h.leaving()}
	if health.GetEdsHealthStatus() == corev3.HealthStatus_UNKNOWN {
		health.EdsHealthStatus = corev3.HealthStatus_HEALTHY
	}
	if c := h.check; c != nil {
		health.FailedActiveHealthCheck, health.FailedActiveDegradedCheck = !c.Healthy, c.Degraded
		health.PendingActiveHc, health.ExcludedViaImmediateHcFail, health.ActiveHcTimeout = c.pending, c.Excluded, c.TimedOut
	}
	s := &adminv3.HostStatus{
		Address: addressProto(m.Endpoint.Address), Hostname: m.Endpoint.Hostname(), HealthStatus: health,
		Weight: m.Endpoint.Weight, Priority: m.Group.Priority,
		Locality: m.Group.Locality.Proto(),
	}
	connections := new(pool.HostStats)
	if u := h.used.Load(); u != nil {
		connections = &u.connections
		s.SuccessRate = percent(u.outlier.SuccessRate(outlier.External))
		s.LocalOriginSuccessRate = percent(u.outlier.SuccessRate(outlier.Local))
	}
	counts := h.counts()
	s.Stats = []*adminv3.SimpleMetric{
		{Name: "cx_connect_fail", Value: connections.ConnectFail.Load()},
		{Name: "cx_total", Value: connections.Total.Load()},
		{Name: "rq_error", Value: counts.failed},
		{Name: "rq_success", Value: counts.succeeded},
		{Name: "rq_timeout", Value: counts.timedOut},
		{Name: "rq_total", Value: counts.total},
		{Name: "cx_active", Value: uint64(max(0, connections.Active.Load())), Type: adminv3.SimpleMetric_GAUGE},
		{Name: "rq_active", Value: uint64(h.ActiveRequests()), Type: adminv3.SimpleMetric_GAUGE},
	}
	return s
}

func addressProto(a assignment.Address) *corev3.Address {
	if a.IsUnix() {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: a.Host()}}}
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: a.Host(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(a.Port())},
	}}}
}
