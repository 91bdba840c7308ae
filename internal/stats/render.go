package stats

import (
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth/hearth/stats"
)

// Query selects statistics. The zero Query selects them all.
type Query struct {
	// UsedOnly leaves out counters at 0 and empty text readouts. Gauges always count as used, since 0 is a reading:
	// readiness probes look for "server.state: 0".
	UsedOnly     bool
	Filter       *regexp.Regexp // if set, must match some part of Envoy's name
	TextReadouts bool           // include text readouts in Prometheus output; the other formats always have them
	Type         Type
	View         *View // may be nil
}

// Type narrows a [Query] to one type of statistic.
type Type uint8

// The types that Envoy knows.
const (
	All Type = iota
	Counters
	Gauges
	TextReadouts
	Histograms
)

func (k Kind) form() Type {
	if k == Gauge {
		return Gauges
	}
	return Counters
}

// page writes the statistics that a query selects, in pieces, so that a large one is never in memory.
type page struct {
	Query
	w    io.Writer
	buf  []byte
	name []byte // scratch for the filter
	err  error
}

const flushSize = 32 << 10

func newPage(w io.Writer, q Query) *page {
	return &page{Query: q, w: w, buf: make([]byte, 0, flushSize+1024)}
}

// shows judges a statistic by its type and its name.
func (p *page) shows(o *object, s *statistic, form Type) bool {
	if p.Type != All && p.Type != form || !p.View.keeps(o, s) {
		return false
	}
	if p.Filter == nil {
		return true
	}
	p.name = append(append(p.name[:0], o.prefix...), s.Name...)
	return p.Filter.Match(p.name)
}

func (p *page) number(o *object, s *statistic) (v uint64, selected bool) {
	v, ok := o.number(s)
	v = p.View.sinceReset(o, s, v)
	return v, ok && (v > 0 || !p.UsedOnly || s.Kind == Gauge) && p.shows(o, s, s.Kind.form())
}

func (p *page) text(o *object, s *statistic) (v string, selected bool) {
	v, ok := o.text(s)
	return v, ok && (v != "" || !p.UsedOnly) && p.shows(o, s, TextReadouts)
}

// line writes a number between texts.
func (p *page) line(first, second string, v uint64, last byte) {
	buf := append(append(p.buf, first...), second...)
	if v < 10 {
		buf = append(buf, '0'+byte(v))
	} else {
		buf = strconv.AppendUint(buf, v, 10)
	}
	p.buf = append(buf, last)
	if len(p.buf) >= flushSize {
		p.flush()
	}
}

func (p *page) write(text string) {
	p.buf = append(p.buf, text...)
	if len(p.buf) >= flushSize {
		p.flush()
	}
}

func (p *page) flush() {
	if p.err == nil && len(p.buf) > 0 {
		_, p.err = p.w.Write(p.buf)
	}
	p.buf = p.buf[:0]
}

// each visits the selected statistics in Envoy's order, text readouts first and histograms last. Numbers come an object at a time: start
// gives the text that goes before the ending of each, which is made once for each statistic.
func (p *page) each(tables []Table, text func(name, value string), start, ending func(string) string, number func(start, ending string, v uint64),
	histogram func(name string, d stats.Distribution),
) {
	var objects []*object
	endings := map[*group][]string{}
	for _, g := range merge(tables) {
		for i := range g.objects {
			objects = append(objects, &g.objects[i])
		}
		for _, s := range g.numbers {
			endings[g] = append(endings[g], ending(s.Name))
		}
	}
	slices.SortStableFunc(objects, func(a, b *object) int { return strings.Compare(a.prefix, b.prefix) })
	for _, o := range objects {
		for i := range o.group.texts {
			if v, ok := p.text(o, &o.group.texts[i]); ok {
				text(o.prefix+o.group.texts[i].Name, v)
			}
		}
	}
	for _, o := range objects {
		if p.err != nil {
			return
		}
		prefix := start(o.prefix)
		for i, end := range endings[o.group] {
			if v, ok := p.number(o, &o.group.numbers[i]); ok {
				number(prefix, end, v)
			}
		}
	}
	for _, o := range objects {
		for i := range o.group.histograms {
			if d, ok := p.distribution(o, &o.group.histograms[i]); ok {
				histogram(o.prefix+o.group.histograms[i].Name, d.Distribution)
			}
		}
	}
}

// WriteText writes "name: value" lines, as /stats does. Rows with the same keys are summed.
func WriteText(w io.Writer, tables []Table, q Query) error {
	p := newPage(w, q)
	p.each(tables,
		func(name, value string) { p.write(name + ": " + strconv.Quote(value) + "\n") },
		func(prefix string) string { return prefix },
		func(name string) string { return name + ": " },
		func(start, ending string, v uint64) { p.line(start, ending, v, '\n') },
		func(name string, d stats.Distribution) {
			p.write(name + ": " + strings.Join(percentileTexts(d, "P%v(nan,%d)"), " ") + "\n")
		})
	p.flush()
	return p.err
}

// WriteJSON writes what /stats?format=json does.
func WriteJSON(w io.Writer, tables []Table, q Query) error {
	p := newPage(w, q)
	p.write(`{"stats":[`)
	comma, closing := "", ""
	separate := func() { p.buf, comma = append(p.buf, comma...), "," }
	p.each(tables,
		func(name, value string) {
			separate()
			p.write(`{"name":"` + escapeJSON(name) + `","value":"` + escapeJSON(value) + `"}`)
		},
		func(prefix string) string { return `{"name":"` + escapeJSON(prefix) },
		func(name string) string { return escapeJSON(name) + `","value":` },
		func(start, ending string, v uint64) {
			separate()
			p.line(start, ending, v, '}')
		},
		func(name string, d stats.Distribution) {
			separate()
			if closing == "" {
				supported, _ := json.Marshal(percentiles) // cannot fail for these numbers
				p.write(`{"histograms":{"supported_quantiles":` + string(supported) + `,"computed_quantiles":[`)
				closing = "]}}"
			}
			values := percentileTexts(d, `{"interval":null,"cumulative":%[2]d}`)
			p.write(`{"name":"` + escapeJSON(name) + `","values":[` + strings.Join(values, ",") + `]}`)
		})
	p.write(closing + "]}\n")
	p.flush()
	return p.err
}

func escapeJSON(text string) string {
	literal, _ := json.Marshal(text) // cannot fail for a string
	return string(literal[1 : len(literal)-1])
}
