package upstream

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/upstream/internal/lrs"
)

// maxDepartures bounds the hosts that have left and whose load is still to be reported. The oldest give way.
const maxDepartures = 1 << 16

// departure is a host that has left its cluster, until its last request is in a report.
type departure struct {
	cluster, serviceName string
	host                 *Host // nil once it has no request, so that its endpoints can be freed
	load                 lrs.Host
	offered              bool // the report that is being sent has all of its load
}

// ReportLoad reports the load on all clusters over conn, until ctx ends. It needs [ManagerOptions.ReportsLoad]. Do not
// call it on the loop.
func (m *Manager) ReportLoad(ctx context.Context, conn grpc.ClientConnInterface, node *corev3.Node, log *slog.Logger) {
	lrs.Run(ctx, conn, node, loads{m}, log)
}

func (m *Manager) keepLoad(v *Version, h *Host) {
	if !m.options.ReportsLoad {
		return
	}
	load, used := m.loadOf(h)
	if !used {
		return
	}
	d := departure{cluster: v.name, serviceName: v.ServiceName(), load: load}
	if load.Active > 0 {
		d.host = h
	}
	if len(m.departures) >= maxDepartures {
		m.options.Logger.Warn("load reports are so far behind that the oldest hosts that have left are dropped from them", "hosts", maxDepartures/2)
		m.departures = slices.Delete(m.departures, 0, maxDepartures/2)
	}
	m.departures = append(m.departures, d)
}

// loadOf also reports whether the host has had a request.
func (m *Manager) loadOf(h *Host) (lrs.Host, bool) {
	active := h.ActiveRequests() // first, so that with none the counts are final
	counts := h.counts()
	if counts == (hostCounts{}) && active == 0 {
		return lrs.Host{}, false
	}
	u, group := h.usage(), h.group.Load()
	if u.id == 0 {
		m.lastHostID++
		u.id = m.lastHostID
	}
	region, zone, subZone := group.Locality.Names()
	return lrs.Host{
		ID: u.id, Address: addressProto(h.endpoint.Load().Address), Active: uint64(active),
		Place:   lrs.Place{Region: region, Zone: zone, SubZone: subZone, Priority: group.Priority},
		Totals:  lrs.Totals{Issued: counts.total, Succeeded: counts.succeeded, Failed: counts.failed},
		Metrics: u.metrics.Load().snapshot(),
	}, true
}

// loads is the [lrs.Source] of a manager.
type loads struct{ manager *Manager }

func (m loads) Loads(wanted func(name string) bool) []lrs.Cluster {
	var list []lrs.Cluster
	m.manager.loop.Do(func() {
		index := map[string]int{}
		for _, v := range m.manager.serving() {
			if wanted(v.name) {
				index[v.name] = len(list)
				list = append(list, v.load())
			}
		}
		for i := range m.manager.departures {
			d := &m.manager.departures[i]
			if d.host != nil {
				latest, _ := m.manager.loadOf(d.host)
				latest.ID, latest.Address = d.load.ID, cmp.Or(latest.Address, d.load.Address)
				d.load = latest
			}
			if d.load.Active == 0 {
				d.host, d.offered = nil, true
			}
			if !wanted(d.cluster) {
				continue
			}
			if _, known := index[d.cluster]; !known {
				index[d.cluster] = len(list)
				list = append(list, lrs.Cluster{Name: d.cluster, ServiceName: d.serviceName})
			}
			c := &list[index[d.cluster]]
			c.Hosts = append(c.Hosts, d.load)
		}
	})
	return list
}

func (m loads) Reported() {
	m.manager.loop.Do(func() {
		m.manager.departures = slices.DeleteFunc(m.manager.departures, func(d departure) bool { return d.offered })
	})
}

func (v *Version) load() lrs.Cluster {
	load := lrs.Cluster{Name: v.name, ServiceName: v.ServiceName()}
	if c := v.cluster.counters.Load(); c != nil {
		load.Dropped, load.Overflowed = uint64(c.own[rqDropOverload].Load()), c.overflowed.Load()
	}
	if b := v.balanced(); b != nil && b.assigned != nil {
		load.DropCategory = b.assigned.DropCategory
	}
	for _, m := range v.madeMembers() {
		if host, used := v.manager.loadOf(m.Host); used {
			load.Hosts = append(load.Hosts, host)
		}
	}
	return load
}
