package ratelimit

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
)

const day = 24 * 60 * 60

var unitSeconds = map[rlsv3.RateLimitResponse_RateLimit_Unit]uint64{
	rlsv3.RateLimitResponse_RateLimit_SECOND: 1, rlsv3.RateLimitResponse_RateLimit_MINUTE: 60, rlsv3.RateLimitResponse_RateLimit_HOUR: 60 * 60,
	rlsv3.RateLimitResponse_RateLimit_DAY: day, rlsv3.RateLimitResponse_RateLimit_WEEK: 7 * day,
	rlsv3.RateLimitResponse_RateLimit_MONTH: 30 * day, rlsv3.RateLimitResponse_RateLimit_YEAR: 365 * day,
}

// addQuota tells of the limit that is closest to being reached, and lists all. Each status answers the limit at its index.
func addQuota(h http.Header, statuses []*rlsv3.RateLimitResponse_DescriptorStatus, limits []*descriptor.Limit, byDefault bool) {
	var closest *rlsv3.RateLimitResponse_DescriptorStatus
	var policies strings.Builder
	for i, status := range statuses[:min(len(statuses), len(limits))] {
		limit := status.GetCurrentLimit()
		if limit == nil || !limits[i].ShowsQuota(byDefault) {
			continue
		}
		if closest == nil || status.GetLimitRemaining() < closest.GetLimitRemaining() {
			closest = status
		}
		window := unitSeconds[limit.GetUnit()] * uint64(config.Or(limit.GetUnitMultiplier(), 1))
		if window == 0 {
			continue
		}
		fmt.Fprintf(&policies, ", %d;w=%d", limit.GetRequestsPerUnit(), window)
		if limit.GetName() != "" {
			fmt.Fprintf(&policies, ";name=%+q", limit.GetName())
		}
	}
	if closest != nil {
		limit := fmt.Sprint(closest.GetCurrentLimit().GetRequestsPerUnit(), policies.String())
		descriptor.AddQuota(h, limit, uint64(closest.GetLimitRemaining()), closest.GetDurationUntilReset().AsDuration())
	}
}

// longestWait returns when the last of the exceeded limits is reset, if there is one.
func longestWait(statuses []*rlsv3.RateLimitResponse_DescriptorStatus) (wait time.Duration, ok bool) {
	for _, status := range statuses {
		if status.GetCode() == rlsv3.RateLimitResponse_OVER_LIMIT {
			wait, ok = max(wait, status.GetDurationUntilReset().AsDuration()), true
		}
	}
	return wait, ok
}
