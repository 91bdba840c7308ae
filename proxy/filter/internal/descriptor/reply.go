package descriptor

import (
	"math"
	"net/http"
	"strconv"
	"time"

	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// OverLimit returns the start of the reply to a request that is limited. With exhausted, a gRPC client gets
// RESOURCE_EXHAUSTED.
func OverLimit(status *typev3.HttpStatus, exhausted bool, details string) filter.Reply {
	reply := filter.Reply{Status: int(status.GetCode()), Details: details, Flag: stream.RateLimited}
	if reply.Status < 400 {
		reply.Status = http.StatusTooManyRequests
	}
	if exhausted {
		reply.GRPC = new(codes.ResourceExhausted)
	}
	return reply
}

func seconds(d time.Duration) string {
	return strconv.FormatFloat(math.Ceil(max(d, 0).Seconds()), 'f', 0, 64)
}

// AddQuota adds the X-RateLimit headers.
func AddQuota(h http.Header, limit string, remaining uint64, reset time.Duration) {
	h.Add("X-Ratelimit-Limit", limit)
	h.Add("X-Ratelimit-Remaining", strconv.FormatUint(remaining, 10))
	h.Add("X-Ratelimit-Reset", seconds(reset))
}

// AddRetryAfter tells a client that gets status 429 when to come back, unless the reply does so already.
func AddRetryAfter(reply *filter.Reply, wait time.Duration) {
	if reply.Status == http.StatusTooManyRequests && reply.Header["Retry-After"] == nil {
		reply.Header.Set("Retry-After", seconds(max(wait, time.Second)))
	}
}
