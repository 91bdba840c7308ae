package stats

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/stats"
)

// Labelled applies a query's view and filter, and returns tables whose names and labels are those that Prometheus is to see,
// with the rest of the query.
func Labelled(tables []Table, q Query) ([]Table, Query) {
	if q.View.plain() {
		return tables, q
	}
	l := labeller{page: page{Query: q}, index: map[family]int{}}
	for _, g := range merge(tables) {
		for i := range g.objects {
			l.add(&g.objects[i])
		}
	}
	return l.tables, Query{TextReadouts: q.TextReadouts}
}

type labeller struct {
	page
	tables []Table
	index  map[family]int
}

// family is the statistics that can share a table.
type family struct {
	name, labels string
	form         Type
}

func (l *labeller) add(o *object) {
	for _, s := range o.group.numbers {
		if v, ok := l.number(o, &s); ok {
			l.put(o, s, s.Kind.form(), Row{Values: []uint64{v}})
		}
	}
	for _, s := range o.group.texts {
		if text, ok := l.text(o, &s); ok && l.TextReadouts {
			l.put(o, s, TextReadouts, Row{Texts: []string{text}})
		}
	}
	for _, s := range o.group.histograms {
		if !l.shows(o, &s, Histograms) {
			continue
		}
		for h := range o.histograms(&s) {
			row := Row{Histograms: []*stats.Histogram{h}}
			if l.View.Buckets != nil {
				row.buckets = l.View.Buckets(o.prefix + s.Name)
			}
			l.put(o, s, Histograms, row)
		}
	}
}

func (l *labeller) put(o *object, s statistic, form Type, row Row) {
	name, labels, keys := l.View.extract(o, o.prefix+s.Name)
	f := family{name, strings.Join(labels, ","), form}
	i, known := l.index[f]
	if !known {
		t := Table{Pattern: strings.ReplaceAll(name, "%", "_"), Labels: labels}
		switch form {
		case TextReadouts:
			t.Texts = []string{""}
		case Histograms:
			t.Histograms = []string{""}
		default:
			t.Columns = []Column{{Kind: s.Kind}}
		}
		i, l.index[f], l.tables = len(l.tables), len(l.tables), append(l.tables, t)
	}
	row.Keys = keys
	l.tables[i].Rows = append(l.tables[i].Rows, row)
}

// extract splits a name into labels and what is left of it. As in Envoy, each tag is sought in the whole name. A statistic
// with labels that are not Envoy's, such as Istio's, keeps those, and gets only the fixed tags besides.
func (v *View) extract(o *object, name string) (rest string, labels, keys []string) {
	var cuts [][]int
	add := func(label, key string, cut []int) {
		if !slices.Contains(labels, label) {
			labels, keys, cuts = append(labels, label), append(keys, key), append(cuts, cut)
		}
	}
	own := slices.ContainsFunc(o.group.labels, func(label string) bool { return !strings.HasPrefix(label, "envoy_") })
	at, pieces := 0, strings.Split(o.group.pattern, "%s")
	for i, label := range o.group.labels {
		cut := []int{0, 0}
		if i < len(pieces)-1 {
			cut[0] = at + len(pieces[i])
			cut[1] = cut[0] + len(o.keys[i])
			at = cut[1]
		}
		if own || v.Default == nil || v.Default(label) {
			add(label, o.keys[i], cut)
		}
	}
	for _, tag := range v.Tags {
		if tag.Pattern == nil {
			add(tag.Label, tag.Value, []int{0, 0})
			continue
		}
		if m := tag.Pattern.FindStringSubmatchIndex(name); !own && len(m) >= 4 && m[2] >= 0 {
			value := m[min(len(m)-2, 4):]
			add(tag.Label, name[max(value[0], 0):max(value[1], 0)], m[2:4])
		}
	}
	return without(name, cuts), labels, keys
}

// without takes spans, which may overlap, out of a name.
func without(name string, cuts [][]int) string {
	order.Sort(cuts, func(a, b []int) int { return cmp.Compare(a[0], b[0]) })
	var rest strings.Builder
	at := 0
	for _, cut := range cuts {
		rest.WriteString(name[at:max(at, cut[0])])
		at = max(at, cut[1])
	}
	return rest.String() + name[at:]
}
