package rbac

import (
	"cmp"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
)

// anyStart rules out no path.
var anyStart = []string{""}

// startsOf returns prefixes of which a path has one whenever the permission holds. Most policies name paths, so a request is spared
// the rules of nearly all. It only rules policies out: their rules still decide.
func startsOf(m *rbacv3.Permission) []string {
	switch p := m.GetRule().(type) {
	case *rbacv3.Permission_UrlPath:
		if text := p.UrlPath.GetPath(); !text.GetIgnoreCase() {
			return []string{cmp.Or(text.GetExact(), text.GetPrefix())}
		}
	case *rbacv3.Permission_OrRules:
		return startsOfAny(p.OrRules.GetRules())
	case *rbacv3.Permission_AndRules:
		for _, part := range p.AndRules.GetRules() {
			if starts := startsOf(part); !slices.Contains(starts, "") {
				return starts
			}
		}
	}
	return anyStart
}

// startsOfAny is [startsOf] for permissions of which one must hold.
func startsOfAny(options []*rbacv3.Permission) (starts []string) {
	for _, option := range options {
		starts = append(starts, startsOf(option)...)
	}
	return starts
}

func hasStart(path string, starts []string) bool {
	for _, start := range starts {
		if strings.HasPrefix(path, start) {
			return true
		}
	}
	return false
}
