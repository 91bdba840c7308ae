package lrs

import (
	"maps"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Source gives the running totals of the serving clusters whose names are wanted.
type Source interface {
	// Loads includes the hosts that have left, until Reported says that their last load has been sent.
	Loads(wanted func(name string) bool) []Cluster
	// Reported says that what Loads last returned has been sent.
	Reported()
}

// Cluster is the running totals of one cluster.
type Cluster struct {
	Name, ServiceName string
	Dropped           uint64 // by drop_overloads
	DropCategory      string
	Overflowed        uint64 // refused by circuit breakers
	Hosts             []Host // those that never had a request may be left out
}

// Host is the running totals of one host.
type Host struct {
	ID      uint64 // differs between a host and one that replaces it
	Address *corev3.Address
	Place   Place
	Totals  Totals
	Active  uint64
	Metrics map[string]Metric // from its ORCA reports
}

// Metric adds up one value of the reports that have it.
type Metric struct {
	Requests uint64
	Sum      float64
}

// Place is the unit in which load is reported.
type Place struct {
	Region, Zone, SubZone string
	Priority              uint32
}

// Totals counts requests.
type Totals struct{ Issued, Succeeded, Failed uint64 }

// ledger turns running totals into the differences that a report carries.
type ledger struct {
	source    Source
	all       bool
	names     map[string]bool
	endpoints bool // report each endpoint too
	marks     map[string]mark
	since     time.Time // the last order or report
}

// mark is a cluster's totals when it was last reported or first asked for.
type mark struct {
	at                  time.Time
	dropped, overflowed uint64
	hosts               map[uint64]hostMark
}

type hostMark struct {
	Totals
	metrics map[string]Metric
}

func markOf(c Cluster, now time.Time) mark {
	m := mark{at: now, dropped: c.Dropped, overflowed: c.Overflowed}
	if len(c.Hosts) > 0 {
		m.hosts = make(map[uint64]hostMark, len(c.Hosts))
	}
	for _, h := range c.Hosts {
		m.hosts[h.ID] = hostMark{h.Totals, h.Metrics}
	}
	return m
}

func (l *ledger) wanted(name string) bool { return l.all || l.names[name] }

// follow starts counting for the clusters that the order adds. Those that it keeps lose nothing.
func (l *ledger) follow(order *lrsv3.LoadStatsResponse, now time.Time) {
	earlier := *l
	l.all, l.endpoints, l.names = order.GetSendAllClusters(), order.GetReportEndpointGranularity(), map[string]bool{}
	for _, name := range order.GetClusters() {
		l.names[name] = true
	}
	marks := map[string]mark{}
	for _, c := range l.source.Loads(l.wanted) {
		m, known := l.marks[c.Name]
		if !known && earlier.wanted(c.Name) { // the cluster is newer than the earlier order
			m.at = l.since
		} else if !known {
			m = markOf(c, now)
		}
		marks[c.Name] = m
	}
	l.marks, l.since = marks, now
}

// report sends the load since the marks. Only if that succeeds does it move them.
func (l *ledger) report(now time.Time, send func([]*endpointv3.ClusterStats) error) error {
	var report []*endpointv3.ClusterStats
	marks := make(map[string]mark, len(l.marks))
	for _, c := range l.source.Loads(l.wanted) {
		m, known := l.marks[c.Name]
		if !known { // the cluster is newer than the order
			m.at = l.since
		}
		dropped := growth(m.dropped, c.Dropped)
		stats := &endpointv3.ClusterStats{
			ClusterName:           c.Name,
			ClusterServiceName:    c.ServiceName,
			UpstreamLocalityStats: l.localities(c.Hosts, m),
			TotalDroppedRequests:  dropped + growth(m.overflowed, c.Overflowed),
			LoadReportInterval:    durationpb.New(now.Sub(m.at)),
		}
		if dropped > 0 {
			stats.DroppedRequests = []*endpointv3.ClusterStats_DroppedRequests{{Category: c.DropCategory, DroppedCount: dropped}}
		}
		report = append(report, stats)
		marks[c.Name] = markOf(c, now)
	}
	if err := send(report); err != nil {
		return err
	}
	l.marks, l.since = marks, now
	l.source.Reported()
	return nil
}

func (l *ledger) localities(hosts []Host, m mark) []*endpointv3.UpstreamLocalityStats {
	var list []*endpointv3.UpstreamLocalityStats
	byPlace := map[Place]*endpointv3.UpstreamLocalityStats{}
	sums := map[metricKey]*endpointv3.EndpointLoadMetricStats{}
	for _, h := range hosts {
		was := m.hosts[h.ID]
		d := Totals{growth(was.Issued, h.Totals.Issued), growth(was.Succeeded, h.Totals.Succeeded), growth(was.Failed, h.Totals.Failed)}
		metrics := newMetrics(was.metrics, h.Metrics)
		if d == (Totals{}) && h.Active == 0 && len(metrics) == 0 {
			continue
		}
		s := byPlace[h.Place]
		if s == nil {
			s = &endpointv3.UpstreamLocalityStats{
				Locality: &corev3.Locality{Region: h.Place.Region, Zone: h.Place.Zone, SubZone: h.Place.SubZone},
				Priority: h.Place.Priority,
			}
			byPlace[h.Place], list = s, append(list, s)
		}
		s.TotalIssuedRequests += d.Issued
		s.TotalSuccessfulRequests += d.Succeeded
		s.TotalErrorRequests += d.Failed
		s.TotalRequestsInProgress += h.Active
		for _, metric := range metrics {
			key := metricKey{h.Place, metric.GetMetricName()}
			if sums[key] == nil {
				sums[key] = &endpointv3.EndpointLoadMetricStats{MetricName: key.name}
				s.LoadMetricStats = append(s.LoadMetricStats, sums[key])
			}
			sums[key].NumRequestsFinishedWithMetric += metric.GetNumRequestsFinishedWithMetric()
			sums[key].TotalMetricValue += metric.GetTotalMetricValue()
		}
		if l.endpoints {
			s.UpstreamEndpointStats = append(s.UpstreamEndpointStats, &endpointv3.UpstreamEndpointStats{
				Address: h.Address, TotalIssuedRequests: d.Issued, TotalSuccessfulRequests: d.Succeeded,
				TotalErrorRequests: d.Failed, TotalRequestsInProgress: h.Active, LoadMetricStats: metrics,
			})
		}
	}
	return list
}

type metricKey struct {
	place Place
	name  string
}

// newMetrics lists what a host's metrics have grown by, in the order of their names.
func newMetrics(was, is map[string]Metric) (list []*endpointv3.EndpointLoadMetricStats) {
	for _, name := range slices.Sorted(maps.Keys(is)) {
		if before, now := was[name], is[name]; now.Requests > before.Requests {
			list = append(list, &endpointv3.EndpointLoadMetricStats{
				MetricName: name, NumRequestsFinishedWithMetric: now.Requests - before.Requests, TotalMetricValue: now.Sum - before.Sum,
			})
		}
	}
	return list
}

// growth allows for a total that began again because its cluster was removed and added.
func growth(was, is uint64) uint64 {
	if is < was {
		return is
	}
	return is - was
}
