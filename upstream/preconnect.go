package upstream

import (
	"math"
	"net/http"
	"sync/atomic"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// preconnect is a cluster's preconnect_policy. Nil makes connections only for requests that wait.
type preconnect struct {
	ratio     float64 // of a host's slots to its requests
	ahead     int     // how many hosts after the picked one are kept ready
	namespace string
	only      *match.Metadata // nil for all hosts

	latest atomic.Int64 // the index of the member that was last picked
}

func parsePreconnect(m *clusterv3.Cluster_PreconnectPolicy, r config.Report) *preconnect {
	ratio := func(field string, value float64) float64 {
		if math.IsNaN(value) { // validation lets it through
			r.Invalid(field, "is not a number")
			return 0
		}
		return value
	}
	p := &preconnect{
		ratio: ratio("per_upstream_preconnect_ratio", m.GetPerUpstreamPreconnectRatio().GetValue()),
		ahead: int(math.Ceil(ratio("predictive_preconnect_ratio", m.GetPredictivePreconnectRatio().GetValue()))) - 1,
	}
	if only := m.GetPreconnectEnabledMetadata(); only != nil {
		p.namespace, p.only = only.GetFilter(), new(match.NewMetadata(only, r.At("preconnect_enabled_metadata")))
	}
	if p.ratio > 1 || p.ahead > 0 {
		return p
	}
	return nil
}

func (p *preconnect) covers(h *Host) bool {
	return h.Condition() == Serving && (p.only == nil || p.only.Match(map[string]*structpb.Struct{p.namespace: h.Metadata(p.namespace)}))
}

// preconnectRatio is for the host's pools, which outlast a change of the policy.
func (h *Host) preconnectRatio() float64 {
	if p := h.route().version.connector.settings().preconnect; p != nil && p.ratio > 1 && p.covers(h) {
		return p.ratio
	}
	return 1
}

// anticipate connects to the hosts that follow the picked one in its priority, as round robin would take them. Where the
// next request's hash or subset decides, there is nothing to go by.
func (p Pick) anticipate(policy *preconnect, req *http.Request, hint *Hint) {
	b := p.version.balanced()
	if policy.ahead <= 0 || b == nil || b.policy.Hashes || hint.Subset != nil {
		return
	}
	members := b.members()
	at := policy.locate(members, p.host)
	if at < 0 {
		return
	}
	for step, left := 1, policy.ahead; step < len(members) && left > 0; step++ {
		next := &members[(at+step)%len(members)]
		if next.Health != lb.Healthy || next.Group.Priority != members[at].Group.Priority {
			continue
		}
		left--
		if policy.covers(next.Host) {
			next.Host.pool(hint.routingPriority()).Anticipate(req, next.Host.downstream(hint))
		}
	}
}

// locate returns a host's index, or -1. Under round robin that takes a step or two.
func (p *preconnect) locate(members []member, h *Host) int {
	from := int(p.latest.Load())
	for step := range members {
		if i := (from + step) % len(members); members[i].Host == h {
			p.latest.Store(int64(i))
			return i
		}
	}
	return -1
}
