package route

import (
	"cmp"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/stream"
)

// Mirror sends a copy of some requests to another cluster.
type Mirror struct {
	Destination
	Chance config.RuntimeChance
	Edits  stream.Edits

	host   string
	suffix bool
}

// newMirrors returns a level's mirrors, which replace the inherited ones.
func (l level) newMirrors(r config.Report, configs []*routev3.RouteAction_RequestMirrorPolicy) []Mirror {
	if len(configs) == 0 {
		return l.mirrors
	}
	mirrors := make([]Mirror, len(configs))
	for i, c := range configs {
		r := r.Index("request_mirror_policies", i)
		mirrors[i] = Mirror{
			Destination: l.newDestination(r, c.GetCluster(), c.GetClusterHeader()),
			Chance:      r.RuntimeChance(c.GetRuntimeFraction(), config.Always),
			Edits:       stream.NewMutations(c.GetRequestHeadersMutations(), r, "request_headers_mutations"),
			host:        literalHost(r, c.GetHostRewriteLiteral()), suffix: !c.GetDisableShadowHostSuffixAppend(),
		}
	}
	return mirrors
}

// Host returns the authority of the copy.
func (m *Mirror) Host(authority string) string {
	if m.host != "" || !m.suffix {
		return cmp.Or(m.host, authority)
	}
	host, _ := SplitPort(authority)
	return host + "-shadow" + authority[len(host):]
}
