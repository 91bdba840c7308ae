package extauthz

import (
	"slices"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// names matches the names of headers, in lower case.
type names []match.String

// newNames returns nil for an empty list. The report stands at the list.
func newNames(list *matcherv3.ListStringMatcher, r config.Report) (all names) {
	for i, pattern := range list.GetPatterns() {
		all = append(all, match.NewString(pattern, r.Index("patterns", i)))
	}
	return all
}

func (n names) has(lower string) bool {
	return slices.ContainsFunc(n, func(m match.String) bool { return m.Match(lower) })
}
