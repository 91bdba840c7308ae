package route

import (
	"strconv"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// DefaultTimeout is the timeout of a route that names none.
const DefaultTimeout = 15 * time.Second

const unset time.Duration = -1

// Timeouts are a route's limits in time. Throughout, 0 is no limit.
type Timeouts struct {
	response, idle, stream   time.Duration
	grpcResponse, grpcStream grpcLimit
	responseMillis           string
}

// grpcLimit says how to obey the grpc-timeout header.
type grpcLimit struct{ max, offset time.Duration }

func newTimeouts(r config.Report, cfg *routev3.RouteAction) Timeouts {
	whole, response := cfg.GetMaxStreamDuration(), DefaultTimeout
	if whole != nil { // as in Envoy, it takes the place of the default
		response = 0
	}
	t := Timeouts{
		response: r.Duration("timeout", cfg.GetTimeout(), response),
		idle:     r.Duration("idle_timeout", cfg.GetIdleTimeout(), unset),
		stream:   r.Duration("max_stream_duration.max_stream_duration", whole.GetMaxStreamDuration(), unset),
		grpcResponse: grpcLimit{
			r.Duration("max_grpc_timeout", cfg.GetMaxGrpcTimeout(), unset),
			r.Duration("grpc_timeout_offset", cfg.GetGrpcTimeoutOffset(), 0),
		},
		grpcStream: grpcLimit{
			r.Duration("max_stream_duration.grpc_timeout_header_max", whole.GetGrpcTimeoutHeaderMax(), unset),
			r.Duration("max_stream_duration.grpc_timeout_header_offset", whole.GetGrpcTimeoutHeaderOffset(), 0),
		},
	}
	t.responseMillis = strconv.FormatInt(t.response.Milliseconds(), 10)
	return t
}

// FormatMillis writes a number of milliseconds. For the route's own timeout it allocates nothing.
func (t *Timeouts) FormatMillis(ms int64) string {
	if ms == t.response.Milliseconds() {
		return t.responseMillis
	}
	return strconv.FormatInt(ms, 10)
}

// Response is how long the whole response may take, once the request has been received.
func (t *Timeouts) Response(req *match.Head) time.Duration {
	if !t.FollowsGRPCTimeout(req) {
		return t.response
	}
	limit := t.grpcResponse
	asked, _ := grpcTimeout(req.First("Grpc-Timeout"))
	if asked > limit.offset {
		asked -= limit.offset
	}
	return limit.cap(asked)
}

// FollowsGRPCTimeout reports whether the request's grpc-timeout decides on Response, under max_grpc_timeout.
func (t *Timeouts) FollowsGRPCTimeout(req *match.Head) bool {
	return t.grpcResponse.max != unset && t.grpcStream.max == unset && req.IsGRPC()
}

// Idle is how long nothing may move.
func (t *Timeouts) Idle(inherited time.Duration) time.Duration {
	if t.idle == unset {
		return inherited
	}
	return t.idle
}

// Stream is how long the exchange may last from its start.
func (t *Timeouts) Stream(req *match.Head, inherited time.Duration) time.Duration {
	if limit := t.grpcStream; limit.max != unset {
		if asked, ok := grpcTimeout(req.First("Grpc-Timeout")); ok {
			asked = limit.cap(asked)
			if asked == 0 {
				return 0
			}
			return max(asked-limit.offset, 1)
		}
	}
	if t.stream == unset {
		return inherited
	}
	return t.stream
}

func (l grpcLimit) cap(d time.Duration) time.Duration {
	if l.max != 0 && (d == 0 || d > l.max) {
		return l.max
	}
	return d
}

var grpcUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// grpcTimeout parses at most eight digits and a unit.
func grpcTimeout(text string) (time.Duration, bool) {
	if len(text) < 2 || len(text) > 9 {
		return 0, false
	}
	n, err := strconv.ParseUint(text[:len(text)-1], 10, 32)
	unit := grpcUnits[text[len(text)-1]]
	if err != nil || unit == 0 {
		return 0, false
	}
	if time.Duration(n) > config.Forever/unit {
		return config.Forever, true
	}
	return time.Duration(n) * unit, true
}

// FormatGRPCTimeout writes milliseconds in the finest unit for which eight digits are enough.
func FormatGRPCTimeout(ms int64) string {
	n, units := ms, "mSMH"
	for _, factor := range [...]int64{1000, 60, 60} {
		if n > 99_999_999 {
			n, units = n/factor, units[1:]
		}
	}
	return strconv.FormatInt(n, 10) + units[:1]
}
