package stats

import (
	"io"
	"maps"
	"math"
	"slices"
	"strings"
)

// member is one group's part of a Prometheus family.
type member struct {
	group     *group
	statistic *statistic
	index     int  // among the group's statistics of its form
	form      Type // Counters, Gauges, TextReadouts or Histograms
}

// families sorts statistics by their Prometheus names, since all the series of a name must stand together.
func families(groups []*group, withTexts bool) map[string][]member {
	all := map[string][]member{}
	for _, g := range groups {
		add := func(statistics []statistic, form Type) {
			for i := range statistics {
				name := familyName(g.pattern, statistics[i].Name)
				m := member{g, &statistics[i], i, form}
				if form == Counters && m.statistic.Kind == Gauge {
					m.form = Gauges
				}
				all[name] = append(all[name], m)
			}
		}
		add(g.numbers, Counters)
		add(g.histograms, Histograms)
		if withTexts {
			add(g.texts, TextReadouts)
		}
	}
	return all
}

// istioNamespace begins the names of Istio's metrics. Prometheus gets them without it, and without Envoy's prefix.
const istioNamespace = "istiocustom."

// familyName is Envoy's name without its keys. Unlike Prometheus's libraries, Envoy adds no "_total".
func familyName(pattern, column string) string {
	pattern, custom := strings.CutPrefix(pattern, istioNamespace)
	if !custom {
		pattern = "envoy." + pattern
	}
	words := strings.FieldsFunc(strings.ReplaceAll(pattern, "%s", "")+"."+column, func(c rune) bool { return c == '.' })
	return strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' {
			return c
		}
		return '_'
	}, strings.TrimSuffix(strings.Join(words, "_"), "_"))
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labelTexts spells each object's labels once, as `{name="value"} `.
func labelTexts(g *group) []string {
	texts := make([]string, len(g.objects))
	var text []byte
	for i, o := range g.objects {
		text = append(text[:0], '{')
		for k, label := range g.labels {
			if k > 0 {
				text = append(text, ',')
			}
			text = append(append(text, label...), `="`...)
			text = append(append(text, labelEscapes.Replace(o.keys[k])...), '"')
		}
		texts[i] = string(append(text, "} "...))
	}
	return texts
}

// notSmall stands for a number that is large or absent.
const notSmall = math.MaxUint8

// smallNumbers lays out a group's numbers a statistic at a time, a byte each. Prometheus wants them in that order, in which
// to read the rows themselves would miss the processor's cache at every step. Most are 0.
func smallNumbers(g *group) []uint8 {
	small := make([]uint8, len(g.numbers)*len(g.objects))
	for i := range g.objects {
		for k := range g.numbers {
			n, ok := g.objects[i].number(&g.numbers[k])
			if !ok {
				n = notSmall
			}
			small[k*len(g.objects)+i] = uint8(min(n, notSmall))
		}
	}
	return small
}

var typeNames = [...]string{Counters: "counter", Gauges: "gauge", TextReadouts: "gauge", Histograms: "histogram"}

// WritePrometheus writes Prometheus's text format. A text readout is a gauge at 0 with the label text_value.
func WritePrometheus(w io.Writer, tables []Table, q Query) error {
	p, groups := newPage(w, q), merge(tables)
	labels := map[*group][]string{}
	small := map[*group][]uint8{}
	for _, g := range groups {
		labels[g], small[g] = labelTexts(g), smallNumbers(g)
	}
	unfiltered := q.Filter == nil && q.Type == All && !q.UsedOnly && q.View.plain()
	all := families(groups, q.TextReadouts)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		header := "# TYPE " + name + " " + typeNames[all[name][0].form] + "\n"
		begin := func() {
			if header != "" {
				p.write(header)
				header = ""
			}
		}
		for _, m := range all[name] {
			var column []uint8
			if unfiltered && (m.form == Counters || m.form == Gauges) {
				column = small[m.group][m.index*len(m.group.objects):]
			}
			for i, text := range labels[m.group] {
				o := &m.group.objects[i]
				if column != nil && column[i] != notSmall {
					begin()
					p.line(name, text, uint64(column[i]), '\n')
				} else if m.form == Histograms {
					if d, ok := p.distribution(o, m.statistic); ok {
						begin()
						p.writeBuckets(name, text, d)
					}
				} else if v, text, ok := p.series(m, o, text); ok {
					begin()
					p.line(name, text, v, '\n')
				}
			}
		}
		if p.err != nil {
			break
		}
	}
	p.flush()
	return p.err
}

// series returns the value and the labels of one object's series.
func (p *page) series(m member, o *object, labels string) (_ uint64, _ string, selected bool) {
	if m.form != TextReadouts {
		v, ok := p.number(o, m.statistic)
		return v, labels, ok
	}
	text, ok := p.text(o, m.statistic)
	labels = strings.TrimSuffix(labels, "} ")
	if len(o.keys) > 0 {
		labels += ","
	}
	return 0, labels + `text_value="` + labelEscapes.Replace(text) + `"} `, ok
}
