package route

import (
	"maps"
	"slices"
	"strings"

	"github.com/hearth/hearth/config/match"
)

// minIndexed is the number of routes from which a search beats trying each in turn.
const minIndexed = 16

// index finds the few routes of a virtual host whose path could match. Its lists hold positions, in rising order.
type index struct {
	cased, folded prefixes
	others        []int32 // the routes whose match has no fixed text
}

// prefixes lists the texts of path matches, sorted. Every text with which a path begins is then the last one that does not
// sort after the path, or an ancestor of that.
type prefixes []prefix

type prefix struct {
	text   string
	parent int32 // the longest other text with which this one begins, or -1
	routes []int32
}

// newIndex returns nil for a short list.
func newIndex(routes []*Route) *index {
	if len(routes) < minIndexed {
		return nil
	}
	ix, cased, folded := new(index), map[string][]int32{}, map[string][]int32{}
	for i, route := range routes {
		switch p := &route.path; {
		case p.kind > byWholePath:
			ix.others = append(ix.others, int32(i))
		case p.ignoreCase:
			folded[p.text] = append(folded[p.text], int32(i))
		default:
			cased[p.text] = append(cased[p.text], int32(i))
		}
	}
	ix.cased, ix.folded = newPrefixes(cased), newPrefixes(folded)
	return ix
}

func newPrefixes(routes map[string][]int32) prefixes {
	ps := make(prefixes, 0, len(routes))
	for _, text := range slices.Sorted(maps.Keys(routes)) {
		ps = append(ps, prefix{text, ps.longest(text, int32(len(ps))-1), routes[text]})
	}
	return ps
}

// longest returns the first of from and its ancestors with which path begins, or -1.
func (ps prefixes) longest(path string, from int32) int32 {
	for from >= 0 && !strings.HasPrefix(path, ps[from].text) {
		from = ps[from].parent
	}
	return from
}

// find returns the longest text with which path begins, or -1.
func (ps prefixes) find(path string) int32 {
	i, exact := slices.BinarySearchFunc(ps, path, func(p prefix, path string) int { return strings.Compare(p.text, path) })
	if !exact {
		i--
	}
	return ps.longest(path, int32(i))
}

// first returns the first route that the request matches, or nil.
func (h *virtualHost) first(q Query, path string) *Route {
	ix := h.index
	if ix == nil {
		for _, route := range h.routes {
			if route.matches(q, path) {
				return route
			}
		}
		return nil
	}
	best := int32(len(h.routes))
	for i := ix.cased.find(path); i >= 0; i = ix.cased[i].parent {
		best = h.firstBefore(best, ix.cased[i].routes, q, path)
	}
	if len(ix.folded) > 0 {
		for i := ix.folded.find(match.Lower(path)); i >= 0; i = ix.folded[i].parent {
			best = h.firstBefore(best, ix.folded[i].routes, q, path)
		}
	}
	best = h.firstBefore(best, ix.others, q, path)
	if int(best) == len(h.routes) {
		return nil
	}
	return h.routes[best]
}

// firstBefore returns the first candidate that matches, if it comes before best, and otherwise best.
func (h *virtualHost) firstBefore(best int32, candidates []int32, q Query, path string) int32 {
	for _, i := range candidates {
		if i > best {
			break
		}
		if h.routes[i].matches(q, path) {
			return i
		}
	}
	return best
}
