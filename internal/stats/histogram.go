package stats

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/hearth/hearth/stats"
)

// Envoy's default buckets, and the percentiles of its admin page.
var (
	buckets     = []float64{0.5, 1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000, 600000, 1800000, 3600000}
	percentiles = []float64{0, 25, 50, 75, 90, 95, 99, 99.5, 99.9, 100}
)

// distribution is a histogram's values, and the bounds by which Prometheus is to count them.
type distribution struct {
	stats.Distribution
	buckets []float64
}

// histograms yields a histogram from each of the object's rows that has it.
func (o *object) histograms(s *statistic) iter.Seq[*stats.Histogram] {
	return func(yield func(*stats.Histogram) bool) {
		for _, p := range o.parts {
			if i := s.places[p.table]; i >= 0 && i < len(p.row.Histograms) && !yield(p.row.Histograms[i]) {
				return
			}
		}
	}
}

// distribution joins a histogram over the object's rows. It is not ok if that has no value yet.
func (o *object) distribution(s *statistic) (d distribution, ok bool) {
	for h := range o.histograms(s) {
		d.Add(h)
	}
	d.buckets = o.parts[0].row.buckets
	if d.buckets == nil {
		d.buckets = buckets
	}
	return d, d.Count > 0
}

func (p *page) distribution(o *object, s *statistic) (d distribution, selected bool) {
	if !p.shows(o, s, Histograms) {
		return d, false
	}
	return o.distribution(s)
}

// percentileTexts spells each percentile by a format that takes it and its value. Where Envoy also gives the value over the
// last flush interval, the formats say that there is none.
func percentileTexts(d stats.Distribution, format string) []string {
	texts := make([]string, len(percentiles))
	for i, p := range percentiles {
		texts[i] = fmt.Sprintf(format, p, d.Quantile(p/100))
	}
	return texts
}

// writeBuckets writes one histogram for Prometheus. The labels are spelt as by [labelTexts].
func (p *page) writeBuckets(name, labels string, d distribution) {
	start := name + "_bucket" + strings.TrimSuffix(labels, "} ")
	if labels != "{} " {
		start += ","
	}
	for _, bound := range d.buckets {
		p.line(start, `le="`+strconv.FormatFloat(bound, 'f', -1, 64)+`"} `, d.AtMost(bound), '\n')
	}
	p.line(start, `le="+Inf"} `, d.Count, '\n')
	p.line(name+"_sum", labels, d.Sum, '\n')
	p.line(name+"_count", labels, d.Count, '\n')
}
