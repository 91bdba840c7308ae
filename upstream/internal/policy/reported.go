package policy

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	wrrv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/client_side_weighted_round_robin/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/orca"
)

// maxSpread is how many times larger or smaller than the median a weight may be, so that an absurd report can neither flood
// nor starve its host.
const maxSpread = 10

// ClientSideWeighted builds the round robin whose weights come from the hosts' load reports.
func ClientSideWeighted(x extension.Context, r config.Report) extension.Balancing {
	var m wrrv3.ClientSideWeightedRoundRobin
	r.Unpack(x.Config, &m)
	a := &reported{
		blackout: r.Duration("blackout_period", m.GetBlackoutPeriod(), 10*time.Second),
		expiry:   r.Duration("weight_expiration_period", m.GetWeightExpirationPeriod(), 3*time.Minute),
		period:   max(r.Duration("weight_update_period", m.GetWeightUpdatePeriod(), time.Second), 100*time.Millisecond),
		penalty:  float64(config.Or(m.GetErrorUtilizationPenalty(), float32(1))),
		metrics:  m.GetMetricNamesForComputingUtilization(),
		slow:     parseSlowStart(m.GetSlowStartConfig(), r),
	}
	if !(a.penalty >= 0) || math.IsInf(a.penalty, 0) {
		r.Invalid("error_utilization_penalty", "must be a number, 0 or more")
	}
	for i, name := range a.metrics {
		if !orca.IsMetric(name) {
			r.Index("metric_names_for_computing_utilization", i).Ignore("", "a name that no load report can have")
		}
	}
	b := extension.Balancing{Algorithm: a, UsesSince: a.slow.window > 0}
	if m.GetEnableOobLoadReport().GetValue() {
		own := m.GetOobReportingConfig()
		match, err := assignment.SocketMatchOf(own.GetTransportSocketMatchCriteria())
		r.Fail("oob_reporting_config.transport_socket_match_criteria", err)
		b.LoadStream = &extension.LoadStream{
			Period: r.Duration("oob_reporting_period", m.GetOobReportingPeriod(), 10*time.Second),
			Port:   uint16(own.GetPortValue()), Authority: own.GetAuthority(), SocketMatch: match,
		}
	}
	return b
}

type reported struct {
	blackout, expiry, period time.Duration
	penalty                  float64
	metrics                  []string
	slow                     slowStartConfig
}

// capacity is what a host's reports say that it can serve.
type capacity struct {
	mu          sync.Mutex
	weight      float64
	first, last time.Time // of the reports since it last had no weight
}

// ObserveLoad takes requests per second over utilization for the weight. A report that lacks either says nothing.
func (a *reported) ObserveLoad(h extension.Host, report *orca.Report) {
	var utilization float64
	for _, value := range orca.Select(report, a.metrics) {
		utilization = max(utilization, value)
	}
	utilization = cmp.Or(utilization, max(report.GetApplicationUtilization(), 0), report.GetCpuUtilization())
	rate := report.GetRpsFractional()
	weight := rate / (utilization + a.penalty*max(report.GetEps(), 0)/rate)
	if !(rate > 0 && utilization > 0 && weight > 0) {
		return
	}
	c, now := extension.StateOf[capacity](h), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.last) >= a.expiry {
		c.first = now
	}
	c.weight, c.last = min(max(weight, 1e-30), 1e30), now
}

// weigh gives the median to the hosts whose reports are too new, too old or missing.
func (a *reported) weigh(hosts []*capacity) []float64 {
	weights, now := make([]float64, len(hosts)), time.Now()
	for i, c := range hosts {
		c.mu.Lock()
		if now.Sub(c.last) < a.expiry && now.Sub(c.first) >= a.blackout {
			weights[i] = c.weight
		}
		c.mu.Unlock()
	}
	median := 1.0
	if known := slices.DeleteFunc(slices.Clone(weights), func(w float64) bool { return w == 0 }); len(known) > 0 {
		slices.Sort(known)
		median = (known[(len(known)-1)/2] + known[len(known)/2]) / 2
	}
	for i, w := range weights {
		weights[i] = min(max(cmp.Or(w, median), median/maxSpread), median*maxSpread)
	}
	return weights
}

func (a *reported) NewPicker(o extension.Offer) extension.Picker {
	p := &reweighed{reported: a, hosts: statesOf[capacity](o), warming: newSlowStart(a.slow, o), made: time.Now()}
	var turns *extension.Rotation
	if previous, ok := o.Previous.(*reweighed); ok {
		turns = previous.current.Load().turns
	}
	p.schedule(turns)
	p.due.Store(int64(a.period))
	return p
}

// reweighed has no timer: the first pick of each period makes the next rotation, while the others use the last.
type reweighed struct {
	*reported
	hosts   []*capacity
	warming *slowStart
	made    time.Time
	due     atomic.Int64 // since made
	current atomic.Pointer[adjusted]
}

func (p *reweighed) schedule(previous *extension.Rotation) {
	p.current.Store(&adjusted{turns: extension.NewRotation(p.weigh(p.hosts), previous), slow: p.warming})
}

func (p *reweighed) Pick(req extension.Request) int {
	now, due := time.Since(p.made), p.due.Load()
	if int64(now) >= due && p.due.CompareAndSwap(due, int64(now+p.period)) {
		p.schedule(p.current.Load().turns)
	}
	return p.current.Load().Pick(req)
}
