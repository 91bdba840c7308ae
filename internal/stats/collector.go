package stats

import "github.com/prometheus/client_golang/prometheus"

// NewCollector returns a collector that calls snapshot on each scrape. It leaves out text readouts. It describes no
// metric in advance, so a registry treats it as unchecked.
func NewCollector(snapshot func() []Table) prometheus.Collector { return &collector{snapshot} }

type collector struct{ snapshot func() []Table }

func (c *collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for name, members := range families(merge(c.snapshot()), false) {
		for _, m := range members {
			desc := prometheus.NewDesc(name, "The statistic of this name in Envoy.", m.group.labels, nil)
			for i := range m.group.objects {
				if metric, err := m.metric(desc, &m.group.objects[i]); err != nil {
					out <- prometheus.NewInvalidMetric(desc, err)
				} else if metric != nil {
					out <- metric
				}
			}
		}
	}
}

// metric is nil if the object lacks the statistic.
func (m member) metric(desc *prometheus.Desc, o *object) (prometheus.Metric, error) {
	if m.form == Histograms {
		if d, ok := o.distribution(m.statistic); ok {
			return constHistogram(desc, d, o.keys)
		}
		return nil, nil
	}
	v, ok := o.number(m.statistic)
	if !ok {
		return nil, nil
	}
	kind := prometheus.CounterValue
	if m.form == Gauges {
		kind = prometheus.GaugeValue
	}
	return prometheus.NewConstMetric(desc, kind, float64(v), o.keys...)
}

func constHistogram(desc *prometheus.Desc, d distribution, keys []string) (prometheus.Metric, error) {
	counts := make(map[float64]uint64, len(d.buckets))
	for _, bound := range d.buckets {
		counts[bound] = d.AtMost(bound)
	}
	return prometheus.NewConstHistogram(desc, d.Count, float64(d.Sum), counts, keys...)
}
