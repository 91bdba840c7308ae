package rbac

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// verdict is one of the outcomes of an engine. All that follows from it is prepared, and shared by its requests.
type verdict struct {
	policy  string          // empty if none matched
	name    *structpb.Value // of the policy, or nil
	denial  *filter.Reply   // nil if it allows
	logHint bool            // its action is LOG
}

func newVerdict(policy string, action rbacv3.RBAC_Action) *verdict {
	v := &verdict{policy: policy, logHint: action == rbacv3.RBAC_LOG}
	if policy != "" {
		v.name = structpb.NewStringValue(policy)
	}
	if action != rbacv3.RBAC_ALLOW && action != rbacv3.RBAC_LOG {
		word := strings.Map(func(c rune) rune {
			if unicode.IsSpace(c) {
				return '_'
			}
			return c
		}, cmp.Or(policy, "none"))
		v.denial = &filter.Reply{Status: http.StatusForbidden, Body: "RBAC: access denied", Details: "rbac_access_denied_matched_policy[" + word + "]"}
	}
	return v
}

// engine is compiled rules or a compiled matcher.
type engine struct {
	find      tree.Matcher[*stream.Info, *verdict]
	otherwise *verdict
	logs      bool // some action is LOG
}

func (e *engine) decide(info *stream.Info) *verdict {
	if v, ok := e.find(info); ok {
		return v
	}
	return e.otherwise
}

// engine compiles one pair of a filter's fields, whose names have the prefix. It returns nil if neither is set.
func (c compiler) engine(rules *rbacv3.RBAC, matcher *xdsmatcherv3.Matcher, prefix string, r config.Report) *engine {
	switch {
	case matcher != nil:
		if rules != nil {
			r.Ignore(prefix+"rules", "RBAC rules beside a matcher")
		}
		return c.matcher(matcher, r.At(prefix+"matcher"))
	case rules != nil:
		return c.rules(rules, r.At(prefix+"rules"))
	}
	return nil
}

func (c compiler) rules(m *rbacv3.RBAC, r config.Report) *engine {
	type policy struct {
		starts  []string // the path has one of these prefixes if the policy matches
		matches rule
		verdict *verdict
	}
	var policies []policy
	for _, name := range slices.Sorted(maps.Keys(m.GetPolicies())) {
		own := m.GetPolicies()[name]
		policies = append(policies, policy{startsOfAny(own.GetPermissions()), c.policy(own, r.At("policies["+name+"]")), newVerdict(name, m.GetAction())})
	}
	otherwise := rbacv3.RBAC_ALLOW
	if m.GetAction() == rbacv3.RBAC_ALLOW {
		otherwise = rbacv3.RBAC_DENY
	}
	return &engine{otherwise: newVerdict("", otherwise), logs: m.GetAction() == rbacv3.RBAC_LOG, find: func(info *stream.Info) (*verdict, bool) {
		s := subject{Info: info, path: info.RoutedPath(), head: info.Head()}
		for i := range policies {
			if p := &policies[i]; hasStart(s.path, p.starts) && p.matches(s) {
				return p.verdict, true
			}
		}
		return nil, false
	}}
}

func (c compiler) matcher(m *xdsmatcherv3.Matcher, r config.Report) *engine {
	e := &engine{otherwise: newVerdict("", rbacv3.RBAC_DENY)}
	e.find = tree.New(m, r, c.env.Inputs(c.http), func(typed *xdscorev3.TypedExtensionConfig, r config.Report) *verdict {
		action := new(rbacv3.Action)
		if !r.At("typed_config").Unpack(typed.GetTypedConfig(), action) {
			return e.otherwise
		}
		e.logs = e.logs || action.GetAction() == rbacv3.RBAC_LOG
		return newVerdict(action.GetName(), action.GetAction())
	})
	return e
}
