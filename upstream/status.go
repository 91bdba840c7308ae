package upstream

import (
	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/lrs"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Status describes the version as Envoy's /clusters does, apart from added_via_api.
func (v *Version) Status() *adminv3.ClusterStatus {
	v.open()
	s := &adminv3.ClusterStatus{
		Name: v.name, ObservabilityName: v.statName, EdsServiceName: v.serviceName, CircuitBreakers: new(clusterv3.CircuitBreakers),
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
	if v.ejections != nil && v.ejections.detector != nil {
		s.SuccessRateEjectionThreshold = percent(v.ejections.detector.Threshold(outlier.External))
		s.LocalOriginSuccessRateEjectionThreshold = percent(v.ejections.detector.Threshold(outlier.Local))
	}
	for _, m := range v.peek() {
		s.HostStatuses = append(s.HostStatuses, hostStatus(m))
	}
	return s
}

func percent(value float64, known bool) *typev3.Percent {
	if !known {
		return nil
	}
	return &typev3.Percent{Value: max(value, 0)}
}

func hostStatus(m member) *adminv3.HostStatus {
	h, place := m.Host, m.Group.Locality
	health := &adminv3.HostHealthStatus{EdsHealthStatus: m.Endpoint.Health, FailedOutlierCheck: h.ejected(), PendingDynamicRemoval: h.leaving}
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
		Locality: &corev3.Locality{Region: place.Region, Zone: place.Zone, SubZone: place.SubZone},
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

// Loads returns the running totals that load reports are made from. It waits for the loop, so do not call it there.
func (m *Manager) Loads(wanted func(name string) bool) []lrs.Cluster {
	var loads []lrs.Cluster
	m.loop.Do(func() {
		for _, v := range m.serving() {
			if wanted(v.name) {
				loads = append(loads, v.load())
			}
		}
	})
	return loads
}

func (v *Version) load() lrs.Cluster {
	load := lrs.Cluster{Name: v.name, ServiceName: v.serviceName}
	if c := v.cluster.counters.Load(); c != nil {
		load.Dropped, load.Overflowed = uint64(c.own[rqDropOverload].Load()), c.overflowed.Load()
	}
	if v.assigned != nil {
		load.DropCategory = v.assigned.DropCategory
	}
	if v.dormant.endpoints.Load() != nil {
		return load
	}
	for _, m := range v.members() {
		counts, active := m.Host.counts(), m.Host.ActiveRequests()
		if counts == (hostCounts{}) && active == 0 {
			continue
		}
		u, place := m.Host.usage(), m.Group.Locality
		if u.id == 0 {
			v.manager.lastHostID++
			u.id = v.manager.lastHostID
		}
		load.Hosts = append(load.Hosts, lrs.Host{
			ID: u.id, Address: addressProto(m.Endpoint.Address), Active: uint64(active),
			Place:  lrs.Place{Region: place.Region, Zone: place.Zone, SubZone: place.SubZone, Priority: m.Group.Priority},
			Totals: lrs.Totals{Issued: counts.total, Succeeded: counts.succeeded, Failed: counts.failed},
		})
	}
	return load
}
