package report

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The geometry of each of the chart's two panels, in pixels.
const (
	panelWidth, plotWidth        = 440, 330
	plotLeft, plotTop, plotFloor = 72, 78, 338
)

var colours = []string{"#0072b2", "#777777", "#d55e00"} // told apart with any colour vision

// Chart draws the CPU and heap of a cold load against its size, on logarithmic axes. There must be a point.
func (r *Run) Chart() string {
	var subjects []string
	for _, p := range r.Points {
		if !slices.Contains(subjects, p.Subject) {
			subjects = append(subjects, p.Subject)
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d 396" font-family="sans-serif" font-size="13" fill="#222">`+"\n", 2*panelWidth)
	b.WriteString(`<title>Cost of a cold load against its size</title><rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, subject := range subjects {
		x := plotLeft + 230*i
		fmt.Fprintf(&b, `<path d="M%d 22h26" stroke="%s" stroke-width="3"/><text x="%d" y="27">%s</text>`+"\n",
			x, colours[i%len(colours)], x+34, html.EscapeString(subject))
	}
	r.panel(&b, 0, "CPU of a cold load", CPU, subjects, func(p Point) float64 { return p.CPU })
	r.panel(&b, panelWidth, "Retained heap", Bytes, subjects, func(p Point) float64 { return p.Heap })
	return b.String() + "</svg>\n"
}

// axis maps values to pixels, from one power of ten to another.
type axis struct{ low, high, from, to float64 }

func newAxis(points []Point, value func(Point) float64, from, to float64) axis {
	a := axis{low: math.Inf(1), from: from, to: to}
	for _, p := range points {
		power := math.Log10(max(value(p), 1))
		a.low, a.high = min(a.low, math.Floor(power+1e-9)), max(a.high, math.Ceil(power-1e-9))
	}
	a.high = max(a.high, a.low+1)
	return a
}

func (a axis) at(v float64) float64 {
	return a.from + (a.to-a.from)*(math.Log10(max(v, 1))-a.low)/(a.high-a.low)
}

func (r *Run) panel(b *strings.Builder, left int, title string, unit Unit, subjects []string, value func(Point) float64) {
	size := func(p Point) float64 { return float64(p.Clusters) }
	x, y := newAxis(r.Points, size, plotLeft, plotLeft+plotWidth), newAxis(r.Points, value, plotFloor, plotTop)
	fmt.Fprintf(b, `<g transform="translate(%d)"><text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", left, plotLeft, plotTop-16, title)
	for power := y.low; power <= y.high; power++ {
		v := math.Pow(10, power)
		fmt.Fprintf(b, `<path d="M%d %.0fh%d" stroke="#ddd"/><text x="%d" y="%.0f" text-anchor="end">%s</text>`+"\n",
			plotLeft, y.at(v), plotWidth, plotLeft-10, y.at(v)+4, unit.format(v))
	}
	for power := x.low; power <= x.high; power++ {
		v := math.Pow(10, power)
		fmt.Fprintf(b, `<path d="M%.0[1]f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n",
			x.at(v), plotTop, plotFloor, plotFloor+20, Count.format(v))
	}
	fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="middle">clusters of %d hosts</text>`+"\n", plotLeft+plotWidth/2, plotFloor+42, r.Hosts)
	points := slices.SortedFunc(slices.Values(r.Points), func(p, q Point) int { return cmp.Compare(p.Clusters, q.Clusters) })
	for i, subject := range subjects {
		colour, line := colours[i%len(colours)], ""
		for _, p := range points {
			if p.Subject == subject {
				line += fmt.Sprintf("%.1f,%.1f ", x.at(size(p)), y.at(value(p)))
				fmt.Fprintf(b, `<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>`, x.at(size(p)), y.at(value(p)), colour)
			}
		}
		fmt.Fprintf(b, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", line, colour)
	}
	b.WriteString("</g>\n")
}
