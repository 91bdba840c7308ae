package route

import (
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/setting"
)

// Match is a RouteMatch outside a route table, as in the rules of a filter.
type Match struct {
	path       pathMatch
	withQuery  bool
	conditions []condition
}

// NewMatch compiles m, at which the report stands. [Fields] judges it.
func NewMatch(m *routev3.RouteMatch, r config.Report) Match {
	return Match{newPathMatch(r, m), strings.Contains(m.GetPrefix(), "?"), newConditions(r, m)}
}

// Matches judges the path that the request's own route table judges. The empty prefix also matches CONNECT.
func (m *Match) Matches(q Query) bool {
	path := q.RoutedPath()
	if i := strings.IndexByte(q.Head.Path, '?'); m.withQuery && i >= 0 {
		path += q.Head.Path[i:]
	}
	everything := m.path.kind == byPrefix && m.path.text == ""
	if !everything && !m.path.matches(q.Head.Method, path) {
		return false
	}
	for _, holds := range m.conditions {
		if !holds(q) {
			return false
		}
	}
	return true
}

// NewCallRetryPolicy compiles the policy of a filter's own calls, at which the report stands. It returns nil for nil.
// Without retry_on, the conditions are those in defaultOn.
func NewCallRetryPolicy(cfg *corev3.RetryPolicy, defaultOn string, r config.Report) *RetryPolicy {
	if cfg == nil {
		return nil
	}
	on := cfg.GetRetryOn()
	if on == "" {
		on = defaultOn
	}
	routed := &routev3.RetryPolicy{RetryOn: on, NumRetries: cfg.GetNumRetries(), HostSelectionRetryMaxAttempts: cfg.GetHostSelectionRetryMaxAttempts()}
	for _, predicate := range cfg.GetRetryHostPredicate() {
		routed.RetryHostPredicate = append(routed.RetryHostPredicate, &routev3.RetryPolicy_RetryHostPredicate{
			Name: predicate.GetName(), ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{TypedConfig: predicate.GetTypedConfig()},
		})
	}
	if priority := cfg.GetRetryPriority(); priority != nil {
		routed.RetryPriority = &routev3.RetryPolicy_RetryPriority{
			Name: priority.GetName(), ConfigType: &routev3.RetryPolicy_RetryPriority_TypedConfig{TypedConfig: priority.GetTypedConfig()},
		}
	}
	p := newRetryPolicy(r, routed, nil)
	intervals := cfg.GetRetryBackOff()
	p.backoff = setting.NewBackoff(r.At("retry_back_off"), intervals.GetBaseInterval(), intervals.GetMaxInterval(), time.Second)
	return p
}
