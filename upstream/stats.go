package upstream

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Stats returns Envoy's statistics of the serving clusters. Call it on the loop.
func (m *Manager) Stats() []stats.Table {
	versions := m.serving()
	slices.SortFunc(versions, func(a, b *Version) int { return cmp.Compare(a.statName, b.statName) })
	s := newScrape(len(versions))
	for _, v := range versions {
		s.add(v)
	}
	tables := []stats.Table{s.common, s.remaining[0], s.remaining[1], s.lookups, s.checks, s.outliers, s.classes, s.statuses, s.secrets}
	for _, key := range slices.Sorted(maps.Keys(s.policies)) {
		tables = append(tables, *s.policies[key])
	}
	tables = slices.DeleteFunc(tables, func(t stats.Table) bool { return len(t.Rows) == 0 })
	return append(tables, stats.Table{
		Pattern: "cluster_manager", Columns: columns(stats.Counter, "", "cluster_updated"), Rows: []stats.Row{{Values: []uint64{m.hostUpdates}}},
	})
}

// scrape is the tables being filled. All but the first have rows only for the clusters that they concern.
type scrape struct {
	common, lookups, checks, outliers stats.Table
	policies                          map[string]*stats.Table // by the names of their gauges
	remaining                         [routingPriorities]stats.Table
	classes, statuses, secrets        stats.Table
	values                            []uint64 // scratch
}

func columns(kind stats.Kind, prefix string, names ...string) []stats.Column {
	list := make([]stats.Column, len(names))
	for i, name := range names {
		list[i] = stats.Column{Name: prefix + name, Kind: kind}
	}
	return list
}

func clusterTable(columns ...[]stats.Column) stats.Table {
	return stats.Table{Pattern: "cluster.%s", Labels: []string{"envoy_cluster_name"}, Columns: slices.Concat(columns...)}
}

// responseTable is for a statistic whose name ends in a label.
func responseTable(end, label string) stats.Table {
	return stats.Table{Pattern: "cluster.%s.upstream_rq_" + end, Labels: []string{"envoy_cluster_name", label}, Columns: []stats.Column{{}}}
}

func newScrape(clusters int) *scrape {
	const normal, high = "circuit_breakers.default.", "circuit_breakers.high."
	open := []string{"cx_open", "rq_pending_open", "rq_open", "rq_retry_open"}
	remaining := []string{"remaining_cx", "remaining_pending", "remaining_rq", "remaining_retries"}
	var detected, enforced []string
	for cause := range outlier.Causes {
		detected, enforced = append(detected, "detected_"+cause.String()), append(enforced, "enforced_"+cause.String())
	}
	s := &scrape{
		// What an idle cluster lacks comes last, so that its row can stop short.
		common: clusterTable(
			columns(stats.Gauge, "", "membership_total", "membership_healthy", "membership_degraded", "membership_excluded", "max_host_weight"),
			columns(stats.Counter, "", "membership_change", "update_empty", "update_no_rebuild"),
			columns(stats.Gauge, normal, open...), columns(stats.Gauge, high, open...),
			ownColumns(), pool.Columns(), lb.Columns()),
		remaining: [...]stats.Table{clusterTable(columns(stats.Gauge, normal, remaining...)), clusterTable(columns(stats.Gauge, high, remaining...))},
		lookups:   clusterTable(columns(stats.Counter, "update_", "attempt", "success", "failure")),
		checks:    clusterTable(health.Columns()),
		outliers: clusterTable(columns(stats.Gauge, "", "outlier_detection.ejections_active"),
			columns(stats.Counter, "outlier_detection.ejections_", slices.Concat([]string{"overflow", "enforced_total"}, detected, enforced)...)),
		secrets:  clusterTable(columns(stats.Counter, "client_ssl_socket_factory.", "ssl_context_update_by_sds")),
		policies: map[string]*stats.Table{},
		classes:  responseTable("%sxx", "envoy_response_code_class"),
		statuses: responseTable("%s", "envoy_response_code"),
	}
	s.common.Histograms = timingNames()
	s.common.Rows = make([]stats.Row, 0, clusters)
	return s
}

func (s *scrape) add(v *Version) {
	keys := []string{v.statName}
	row := func(t *stats.Table, values ...uint64) { t.Rows = append(t.Rows, stats.Row{Keys: keys, Values: values}) }

	s.values = v.commonValues(s.values[:0])
	row(&s.common, slices.Clone(s.values)...)
	for priority := range v.limits {
		if v.limits[priority].trackRemaining {
			room := v.room(priority)
			row(&s.remaining[priority], room[:]...)
		}
	}
	if n := v.secretUpdates(); n > 0 {
		row(&s.secrets, n)
	}
	c, b := v.cluster.counters.Load(), v.balanced()
	if c != nil {
		s.common.Rows[len(s.common.Rows)-1].Histograms = c.timings.list()
		s.addResponses(v.statName, c)
	}
	if b == nil {
		return
	}
	if gauges := v.policy.Gauges; len(gauges) > 0 {
		key := strings.Join(gauges, " ")
		if s.policies[key] == nil {
			s.policies[key] = new(clusterTable(columns(stats.Gauge, "", gauges...)))
		}
		row(s.policies[key], b.balancer.Gauges()...)
	}
	if b.ejections != nil {
		row(&s.outliers, b.outlierValues()...)
	}
	if c == nil {
		return
	}
	if b.watcher != nil {
		w := c.rarely().watches
		row(&s.lookups, w.attempts, w.successes, w.failures)
	}
	if b.checks != nil {
		row(&s.checks, c.rarely().checks.AppendValues(nil)...)
	}
}

func (s *scrape) addResponses(cluster string, c *counters) {
	row := func(t *stats.Table, key int, n uint64) {
		t.Rows = append(t.Rows, stats.Row{Keys: []string{cluster, strconv.Itoa(key)}, Values: []uint64{n}})
	}
	for class := range c.statuses {
		counts := c.statuses[class].Load()
		if counts == nil {
			continue
		}
		var sum uint64
		for i := range counts {
			if n := counts[i].Load(); n > 0 {
				sum += n
				row(&s.statuses, 100*(class+1)+i, n)
			}
		}
		row(&s.classes, class+1, sum)
	}
}

// commonValues appends to an empty slice.
func (v *Version) commonValues(values []uint64) []uint64 {
	var (
		byHealth                         [lb.Excluded + 1]uint64
		total, heaviest, dones, awaiting uint64
	)
	count := func(health lb.Health, e *assignment.Endpoint) {
		byHealth[health]++
		total, heaviest = total+1, max(heaviest, uint64(e.Weight))
	}
	if a := v.dormantEndpoints(); a != nil {
		for _, e := range a.All() {
			count(listedHealth(e), e)
		}
	} else {
		for _, m := range v.members() {
			count(m.Health, m.Endpoint)
			dones, awaiting = dones+m.Host.dones(), awaiting+uint64(m.Host.awaitingDone())
		}
	}
	u := v.cluster.updates
	values = append(values,
		total, byHealth[lb.Healthy], byHealth[lb.Degraded], byHealth[lb.Excluded], heaviest,
		uint64(u.membership), uint64(u.empty), uint64(u.noRebuild))
	for priority := range v.limits {
		for _, room := range v.room(priority) {
			values = append(values, 1-min(room, 1))
		}
	}
	if v.cluster.counters.Load() == nil && !v.picked.Load() {
		return values
	}

	c, own := v.cluster.count(), len(values)
	for i := range c.own {
		values = append(values, uint64(max(0, c.own[i].Load())))
	}
	values[own+rqTotal] += dones + c.retiredDones
	values[own+rqActive] += awaiting
	values = c.pool.AppendValues(values)

	var balanced, kept []uint64
	if c.rare != nil {
		kept = c.rare.balanced
	}
	if b := v.balanced(); b != nil {
		balanced = b.balancer.Stats()
	}
	if balanced == nil {
		return append(values, kept...)
	}
	for i, n := range kept {
		balanced[i] += n
	}
	return append(values, balanced...)
}

// room returns how many more connections, pending requests, requests and retries one set of breakers would admit.
func (v *Version) room(priority int) [4]uint64 {
	var connections, pending, requests, retries, budgeted int64
	if c := v.cluster.counters.Load(); c != nil {
		b := &c.breakers[priority]
		budgeted = v.budgetedRequests(priority)
		connections, pending, requests, retries = b.Connections.Load(), b.Pending.Load(), b.Requests.Load(), b.retries.Load()
	}
	l := &v.limits[priority]
	left := func(limit, used int64) uint64 { return uint64(max(0, limit-used)) }
	return [...]uint64{
		left(int64(l.connections), connections), left(int64(l.pending), pending),
		left(int64(l.requests), requests), left(int64(l.retryLimit(budgeted)), retries),
	}
}

func (b *balanced) outlierValues() []uint64 {
	c := b.cluster.counters.Load()
	if c == nil {
		return nil
	}
	var active, enforced uint64
	if d := b.ejections.detector; d != nil {
		active = uint64(d.Ejected())
	}
	counts := &c.rarely().outliers
	for _, n := range counts.Enforced {
		enforced += n
	}
	return slices.Concat([]uint64{active, counts.Overflow, enforced}, counts.Detected[:], counts.Enforced[:])
}
