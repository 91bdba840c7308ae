package extauthz

import (
	"strings"

	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// mutationRules say which headers of a request the service may change. With nil, it may change all.
type mutationRules struct {
	allow, disallow                           match.String
	routing, envoy, noSystem, nothing, strict bool
}

// newMutationRules compiles cfg, at which the report stands.
func newMutationRules(cfg *mutationv3.HeaderMutationRules, r config.Report) *mutationRules {
	if cfg == nil {
		return nil
	}
	rules := &mutationRules{
		routing: cfg.GetAllowAllRouting().GetValue(), envoy: cfg.GetAllowEnvoy().GetValue(), noSystem: cfg.GetDisallowSystem().GetValue(),
		nothing: cfg.GetDisallowAll().GetValue(), strict: cfg.GetDisallowIsError().GetValue(),
	}
	if cfg.GetAllowExpression() != nil {
		rules.allow = match.NewRegex(cfg.GetAllowExpression(), r.At("allow_expression"))
	}
	if cfg.GetDisallowExpression() != nil {
		rules.disallow = match.NewRegex(cfg.GetDisallowExpression(), r.At("disallow_expression"))
	}
	return rules
}

// permit judges a change of a header, whose name is in lower case. It replaces the value, or else removes or appends.
func (m *mutationRules) permit(name string, replacing bool) bool {
	system := strings.HasPrefix(name, ":") || name == "host"
	switch {
	case m == nil:
		return true
	case system && !replacing, m.disallow.Match(name):
		return false
	case m.allow.Match(name):
		return true
	case m.nothing, system && m.noSystem:
		return false
	case system && name != ":path":
		return m.routing
	}
	return m.envoy || !strings.HasPrefix(name, "x-envoy")
}
