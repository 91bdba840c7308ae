// Package report holds the figures of a run, judges them against their targets, and writes them as a table, as JSON, in
// benchstat's format and as a chart.
package report

import (
	"math"
	"slices"
	"strconv"
)

// Unit is what a figure counts. The values are benchstat's units.
type Unit string

// The units of figures.
const (
	CPU   Unit = "cpu-ns/op"
	Time  Unit = "ns/op"
	Bytes Unit = "B"
	Count Unit = "count"
)

// Figure is the repeated measurements of one subject.
type Figure struct {
	Subject string    `json:"subject,omitempty"`
	Samples []float64 `json:"samples"`
}

// Of names samples. It returns nil if there are none.
func Of(subject string, samples []float64) *Figure {
	if len(samples) == 0 {
		return nil
	}
	return &Figure{subject, samples}
}

// Median is the value that stands for samples, of which there is at least one.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Row is one line of the table.
type Row struct {
	Name   string    `json:"name"` // for benchstat
	Work   string    `json:"work"`
	Unit   Unit      `json:"unit"`
	Hearth []float64 `json:"hearth"`
	Floor  *Figure   `json:"floor,omitempty"`
	Peer   *Figure   `json:"peer,omitempty"`
	// Paired says that each of Hearth's samples was taken together with the one at its place in the floor or peer. Ratio is then
	// the median of their ratios, in which the machine's drift cancels, and not the ratio of the medians.
	Paired bool `json:"paired,omitempty"`
	// Target is the most that Ratio may be, or nil. In a row with neither floor nor peer it bounds Hearth's own figure.
	Target *float64 `json:"target,omitempty"`

	// Set by [Run.Add].
	Ratio *float64 `json:"ratio,omitempty"`
	Short bool     `json:"falls_short"`
}

// Point is the cost of a cold load of one size, for the chart.
type Point struct {
	Subject  string  `json:"subject"`
	Clusters int     `json:"clusters"`
	CPU      float64 `json:"cpu_ns"`
	Heap     float64 `json:"heap_bytes"`
}

// Run is all that one run measured.
type Run struct {
	Command string  `json:"command"`
	Go      string  `json:"go"`
	OS      string  `json:"os"`
	Arch    string  `json:"arch"`
	CPU     string  `json:"cpu"`
	Cores   int     `json:"cores"`
	Seconds float64 `json:"seconds"`
	Hosts   int     `json:"hosts_per_cluster"`
	Rows    []Row   `json:"rows"`
	Points  []Point `json:"points,omitempty"`
}

// Add judges a row and appends it.
func (r *Run) Add(row Row) {
	row.judge()
	r.Rows = append(r.Rows, row)
}

// Pool moves the samples of the rows from an index on into the earlier rows for the same work, and judges those anew. A
// count owes nothing to the machine's state, so the greatest stands.
func (r *Run) Pool(from int) {
	later := slices.Clone(r.Rows[from:])
	r.Rows = r.Rows[:from]
	for _, more := range later {
		i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Name == more.Name && row.Work == more.Work })
		if i < 0 {
			r.Add(more)
			continue
		}
		row := &r.Rows[i]
		row.Hearth, row.Floor, row.Peer = slices.Concat(row.Hearth, more.Hearth), row.Floor.with(more.Floor), row.Peer.with(more.Peer)
		if row.Unit == Count {
			row.Hearth = []float64{slices.Max(row.Hearth)}
		}
		row.judge()
	}
}

func (f *Figure) with(more *Figure) *Figure {
	if f == nil {
		return nil
	}
	return Of(f.Subject, slices.Concat(f.Samples, more.Samples))
}

func (row *Row) judge() {
	base, value := row.Peer, Median(row.Hearth)
	if base == nil {
		base = row.Floor
	}
	scale := 1.0
	if base != nil {
		scale = Median(base.Samples)
		if scale > 0 {
			row.Ratio = new(value / scale)
		}
	}
	if row.Paired && row.Ratio != nil {
		ratios := make([]float64, len(row.Hearth))
		for i, sample := range row.Hearth {
			ratios[i] = sample / max(base.Samples[i], 1)
		}
		value, scale = Median(ratios), 1
		row.Ratio = &value
	}
	row.Short = row.Target != nil && value > *row.Target*scale
}

// Plot adds a point to the chart, unless it has one for that subject and size.
func (r *Run) Plot(p Point) {
	if !slices.ContainsFunc(r.Points, func(q Point) bool { return q.Subject == p.Subject && q.Clusters == p.Clusters }) {
		r.Points = append(r.Points, p)
	}
}

func (u Unit) format(v float64) string {
	var steps []string
	switch u {
	case Count:
		return digits(v)
	case Bytes:
		steps = []string{"B", "kB", "MB", "GB"}
	case CPU, Time:
		steps = []string{"ns", "µs", "ms", "s"}
	}
	for math.Abs(v) >= 999.5 && len(steps) > 1 {
		v, steps = v/1000, steps[1:]
	}
	return digits(v) + " " + steps[0]
}

// digits rounds to three significant digits, and keeps all those before the point.
func digits(v float64) string {
	if math.Abs(v) >= 100 {
		return Grouped(int(math.Round(v)))
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// Grouped writes n with a comma between thousands.
func Grouped(n int) string {
	if n < 0 {
		return "-" + Grouped(-n)
	}
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
