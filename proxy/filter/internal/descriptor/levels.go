package descriptor

import (
	"slices"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

// Levels holds the rate_limits of a virtual host and of a route, on the way down a route table. The zero value has none.
type Levels struct {
	host, route []*Limit
	includeHost bool
}

// Below adds the limits of a level. The source is the node's cluster.
func (l Levels) Below(level filter.Level, source string, r config.Report) Levels {
	switch level.Kind {
	case filter.VirtualHost:
		l.host = Compile(level.RateLimits, source, r, "rate_limits")
	case filter.Route:
		l.route, l.includeHost = Compile(level.RateLimits, source, r, "route.rate_limits"), level.IncludeHostRateLimits
	}
	return l
}

// Select returns the limits of one stage that apply.
func (l Levels) Select(stage uint32, host commonv3.VhRateLimitsOptions) []*Limit {
	limits := slices.Clone(l.route)
	if l.includeHost || host == commonv3.VhRateLimitsOptions_INCLUDE || host == commonv3.VhRateLimitsOptions_OVERRIDE && len(l.route) == 0 {
		limits = append(limits, l.host...)
	}
	return slices.DeleteFunc(limits, func(limit *Limit) bool { return limit.Stage != stage })
}
