package tree

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/base/order"
)

func (b builder[D, A]) tree(m *xdsmatcherv3.Matcher_MatcherTree, r config.Report) Matcher[D, A] {
	source, ok := b.input(m.GetInput(), r.At("input"))
	if !ok {
		return nothing
	}
	if source.text == nil {
		r.Invalid("input", "a tree needs an input that is text")
		return nothing
	}
	custom, at := m.GetCustomMatch().GetTypedConfig(), r.At("custom_match.typed_config")
	switch typ := config.TypeName(custom); {
	case m.GetExactMatchMap() != nil:
		return byText(source, b.entries(m.GetExactMatchMap(), r.At("exact_match_map")).try)
	case m.GetPrefixMatchMap() != nil:
		return byText(source, b.entries(m.GetPrefixMatchMap(), r.At("prefix_match_map")).prefixes())
	case typ == xdsPackage+"ServerNameMatcher":
		if cfg := new(xdsmatcherv3.ServerNameMatcher); at.Unpack(custom, cfg) {
			return byText(source, b.domains(cfg, at))
		}
	case typ == xdsPackage+"IPMatcher":
		if cfg := new(xdsmatcherv3.IPMatcher); at.Unpack(custom, cfg) {
			return b.ranges(cfg, source.address(), at)
		}
	default:
		r.UnsupportedExtension("custom_match", m.GetCustomMatch().GetName(), typ)
	}
	return nothing
}

// finder is a [Matcher] that has been given its input's value.
type finder[D, A any] func(d D, value string) (A, bool)

func byText[D, A any](source input[D], find finder[D, A]) Matcher[D, A] {
	return func(d D) (none A, ok bool) {
		if value, ok := source.text(d); ok {
			return find(d, value)
		}
		return none, false
	}
}

type table[D, A any] map[string]Matcher[D, A]

func (b builder[D, A]) entries(m *xdsmatcherv3.Matcher_MatcherTree_MatchMap, r config.Report) table[D, A] {
	t := table[D, A]{}
	for _, key := range slices.Sorted(maps.Keys(m.GetMap())) {
		t[key] = b.onMatch(m.GetMap()[key], r.At("map["+key+"]"))
	}
	return t
}

func (t table[D, A]) try(d D, key string) (none A, ok bool) {
	if then := t[key]; then != nil {
		return then(d)
	}
	return none, false
}

// longestFirst returns the lengths that some keys have. Trying only those bounds the work for a client's long value.
func longestFirst[K comparable, V any](keys map[K]V, length func(K) int) []int {
	var lengths []int
	for key := range keys {
		lengths = append(lengths, length(key))
	}
	order.Sort(lengths, func(a, b int) int { return b - a })
	return slices.Clone(slices.Compact(lengths))
}

// longest tries the keys that part cuts from a value, from the longest to the shortest.
func (t table[D, A]) longest(part func(value string, n int) string) finder[D, A] {
	lengths := longestFirst(t, func(key string) int { return len(key) })
	return func(d D, value string) (none A, ok bool) {
		for _, n := range lengths {
			if n > len(value) {
				continue
			}
			if action, ok := t.try(d, part(value, n)); ok {
				return action, true
			}
		}
		return none, false
	}
}

func (t table[D, A]) prefixes() finder[D, A] {
	return t.longest(func(value string, n int) string { return value[:n] })
}

func (b builder[D, A]) domains(m *xdsmatcherv3.ServerNameMatcher, r config.Report) finder[D, A] {
	exact, suffixes := table[D, A]{}, table[D, A]{}
	for i, entry := range m.GetDomainMatchers() {
		at := r.Index("domain_matchers", i)
		then := b.onMatch(entry.GetOnMatch(), at.At("on_match"))
		for j, domain := range entry.GetDomains() {
			into, key := exact, match.Lower(domain)
			if key == "*" || strings.HasPrefix(key, "*.") {
				into, key = suffixes, key[1:]
			}
			switch {
			case domain == "" || key == "." || strings.Contains(key, "*"):
				at.Index("domains", j).Invalid("", "want a name, *.name or *; got %q", domain)
			case into[key] != nil:
				at.Index("domains", j).Invalid("", "%q is listed twice", domain)
			}
			into[key] = then
		}
	}
	bySuffix := suffixes.longest(func(value string, n int) string { return value[len(value)-n:] })
	return func(d D, name string) (none A, ok bool) {
		if name == "" {
			return none, false
		}
		name = match.Lower(name)
		if action, ok := exact.try(d, name); ok {
			return action, true
		}
		return bySuffix(d, name[1:]) // a wildcard stands for one byte or more
	}
}

func (b builder[D, A]) ranges(m *xdsmatcherv3.IPMatcher, address func(D) netip.Addr, r config.Report) Matcher[D, A] {
	type candidate struct {
		then      Matcher[D, A]
		exclusive bool // it counts only if it is the first
	}
	byRange := map[netip.Prefix][]candidate{}
	for i, entry := range m.GetRangeMatchers() {
		at := r.Index("range_matchers", i)
		c := candidate{b.onMatch(entry.GetOnMatch(), at.At("on_match")), entry.GetExclusive()}
		for j, cidr := range entry.GetRanges() {
			p := at.Index("ranges", j).CIDR(&corev3.CidrRange{AddressPrefix: cidr.GetAddressPrefix(), PrefixLen: cidr.GetPrefixLen()})
			byRange[p] = append(byRange[p], c)
		}
	}
	lengths := longestFirst(byRange, netip.Prefix.Bits)
	return func(d D) (none A, ok bool) {
		ip, first := address(d), true
		for _, bits := range lengths {
			p, err := ip.Prefix(bits)
			if err != nil || !p.IsValid() {
				continue
			}
			for _, c := range byRange[p] {
				if c.exclusive && !first {
					continue
				}
				if action, ok := c.then(d); ok {
					return action, true
				}
				first = false
			}
		}
		return none, false
	}
}
