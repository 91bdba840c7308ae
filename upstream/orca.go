package upstream

import (
	"maps"
	"net/http"
	"strings"
	"sync"
	"unicode/utf8"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"

	"github.com/hearth/hearth/upstream/internal/lrs"
	"github.com/hearth/hearth/upstream/internal/orca"
)

// Under a wildcard the host chooses the names of its metrics, so they are bounded.
const (
	maxHostMetrics = 64
	maxMetricName  = 256
)

// hostMetrics is the running totals of a host's reports, for the control plane.
type hostMetrics struct {
	mu     sync.Mutex
	totals map[string]lrs.Metric
}

// ReportLoad passes on the ORCA report that came with the response, to the policy and to load reporting. It is for a caller
// with a transport of its own: RoundTrip reads reports itself.
func (p Pick) ReportLoad(report *orcav3.OrcaLoadReport) {
	if p.host == nil || report == nil {
		return
	}
	v, policy := p.version, p.version.policy
	if policy.LoadStream == nil {
		v.observeLoad(p.host, report)
	}
	if len(policy.LoadMetrics) == 0 || !v.manager.options.ReportsLoad {
		return
	}
	dropped := ensure(&p.host.usage().metrics, zero[hostMetrics]).add(report, policy.LoadMetrics)
	if dropped != "" && !v.droppedMetricLogged.Swap(true) {
		v.manager.options.Logger.Warn("a host's metric is left out of load reports: the host has too many, or the name is too long or not UTF-8",
			"cluster", v.name, "host", p.host.Addr().String(), "metric", dropped[:min(len(dropped), maxMetricName)],
			"max_metrics", maxHostMetrics, "max_name_bytes", maxMetricName)
	}
}

// readLoad takes the report in a response's headers or trailers, if anything wants it.
func (p Pick) readLoad(h http.Header) {
	v := p.version
	if v.policy.LoadObserver == nil && len(v.policy.LoadMetrics) == 0 {
		return
	}
	report, err := orca.Parse(h)
	if err != nil && !v.badLoadLogged.Swap(true) {
		v.manager.options.Logger.Warn("a host's load report cannot be read", "cluster", v.name, "host", p.host.Addr().String(), "error", err)
	}
	p.ReportLoad(report)
}

func (v *Version) observeLoad(h *Host, report *orca.Report) {
	observer := v.policy.LoadObserver
	if observer == nil {
		return
	}
	v.inform("ObserveLoad", func() { observer.ObserveLoad(h, report) })
}

// add returns one of the names that it has left out, if any.
func (m *hostMetrics) add(report *orca.Report, names []string) (dropped string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.totals == nil {
		m.totals = map[string]lrs.Metric{}
	}
	for name, value := range orca.Select(report, names) {
		total, known := m.totals[name]
		// A name that is not UTF-8 would make the whole load report unsendable.
		if known || len(m.totals) < maxHostMetrics && len(name) <= maxMetricName && utf8.ValidString(name) {
			m.totals[strings.Clone(name)] = lrs.Metric{Requests: total.Requests + 1, Sum: total.Sum + value}
		} else {
			dropped = name
		}
	}
	return dropped
}

// snapshot returns nil for nil.
func (m *hostMetrics) snapshot() map[string]lrs.Metric {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.totals)
}
