package stats

import (
	"slices"
	"strings"
	"unicode"

	"github.com/hearth/hearth/internal/base/order"
)

// group joins the tables that share a pattern and labels, so that each name appears once.
type group struct {
	pattern    string
	labels     []string
	numbers    []statistic // sorted by name
	texts      []statistic // sorted by name
	histograms []statistic // sorted by name
	objects    []object    // sorted by prefix
}

type statistic struct {
	Column
	places []int // its index in each of the group's tables, or -1
}

// object is the rows that have the same keys.
type object struct {
	group  *group
	keys   []string // sanitised
	prefix string   // the start of Envoy's name, with its dot
	parts  []part
}

type part struct {
	table  int // among those of the group
	values []uint64
	row    *Row
}

// number sums a statistic over the object's rows. It is not ok if none of their tables has it.
func (o *object) number(s *statistic) (sum uint64, ok bool) {
	for _, p := range o.parts {
		if i := s.places[p.table]; i >= 0 {
			ok = true
			if i < len(p.values) {
				sum += p.values[i]
			}
		}
	}
	return sum, ok
}

// text returns the first value of a text readout that is not empty.
func (o *object) text(s *statistic) (text string, ok bool) {
	for _, p := range o.parts {
		if i := s.places[p.table]; i >= 0 {
			ok = true
			if text == "" && i < len(p.row.Texts) {
				text = strings.ToValidUTF8(p.row.Texts[i], "\uFFFD")
			}
		}
	}
	return text, ok
}

func merge(tables []Table) []*group {
	byPattern := map[string][]Table{}
	var patterns []string
	for _, t := range tables {
		pattern := t.Pattern + "\n" + strings.Join(t.Labels, ",")
		if byPattern[pattern] == nil {
			patterns = append(patterns, pattern)
		}
		byPattern[pattern] = append(byPattern[pattern], t)
	}
	groups := make([]*group, len(patterns))
	for i, pattern := range patterns {
		groups[i] = newGroup(byPattern[pattern])
	}
	return groups
}

func newGroup(tables []Table) *group {
	g := &group{pattern: tables[0].Pattern, labels: tables[0].Labels}
	rows, total := 0, 0 // in the longest table, and in all
	for t, table := range tables {
		for i, c := range table.Columns {
			g.numbers = place(g.numbers, c, len(tables), t, i)
		}
		for i, name := range table.Texts {
			g.texts = place(g.texts, Column{name, Gauge}, len(tables), t, i)
		}
		for i, name := range table.Histograms {
			g.histograms = place(g.histograms, Column{Name: name}, len(tables), t, i)
		}
		rows, total = max(rows, len(table.Rows)), total+len(table.Rows)
	}
	pieces := strings.Split(g.pattern, "%s")
	all := slices.Concat(g.numbers, g.histograms)
	if whole := len(all) > 0 && all[0].Name == ""; !whole && g.pattern != "" {
		pieces[len(pieces)-1] += "."
	}
	g.objects = make([]object, 0, rows)
	index := make(map[string]int, rows)
	clean := sanitise
	if strings.HasPrefix(g.pattern, istioNamespace) { // whose labels keep their colons, as in a principal
		clean = printable
	}
	var id []byte
	for t, table := range tables {
		for r := range table.Rows {
			keys := sanitiseKeys(table.Rows[r].Keys, len(g.labels), clean)
			id = id[:0]
			for _, key := range keys {
				id = append(append(id, key...), 0)
			}
			i, seen := index[string(id)]
			if !seen {
				i, index[string(id)] = len(g.objects), len(g.objects)
				g.objects = append(g.objects, object{group: g, keys: keys, prefix: fill(pieces, keys), parts: make([]part, 0, (total+rows-1)/rows)})
			}
			g.objects[i].parts = append(g.objects[i].parts, part{t, table.Rows[r].Values, &table.Rows[r]})
		}
	}
	order.Sort(g.objects, func(a, b object) int { return strings.Compare(a.prefix, b.prefix) })
	return g
}

// place records that column c is at the index in one of the tables.
func place(all []statistic, c Column, tables, table, index int) []statistic {
	i, found := slices.BinarySearchFunc(all, c.Name, func(s statistic, name string) int { return strings.Compare(s.Name, name) })
	if !found {
		all = slices.Insert(all, i, statistic{c, slices.Repeat([]int{-1}, tables)})
	}
	all[i].places[table] = index
	return all
}

// fill puts the keys between the pieces of a pattern.
func fill(pieces, keys []string) string {
	name := make([]byte, 0, 256)
	for i, piece := range pieces {
		name = append(name, piece...)
		if i < len(keys) && i < len(pieces)-1 {
			name = append(name, keys[i]...)
		}
	}
	return string(name)
}

// sanitiseKeys returns exactly n keys. It copies them only if one changes.
func sanitiseKeys(keys []string, n int, sanitise func(string) string) []string {
	if len(keys) == n && !slices.ContainsFunc(keys, unusual) {
		return keys
	}
	clean := make([]string, n)
	for i := range min(n, len(keys)) {
		clean[i] = sanitise(keys[i])
	}
	return clean
}

func unusual(key string) bool {
	for i := range len(key) {
		if c := key[i]; c < ' ' || c > '~' || c == ':' {
			return true
		}
	}
	return false
}

var colons = strings.NewReplacer("://", "_", ":/", "_", ":", "_")

// sanitise is [printable], and also replaces colons as Envoy does.
func sanitise(key string) string { return printable(colons.Replace(key)) }

// printable replaces control characters, which could forge a line of output, and bytes that are not UTF-8.
func printable(key string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return '_'
		}
		return c
	}, key)
}
