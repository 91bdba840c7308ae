package hcm

import (
	"net/http"

	healthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/stream"
)

var (
	healthy   = &localReply{status: http.StatusOK, details: "health_check_ok"}
	unhealthy = &localReply{status: http.StatusServiceUnavailable, details: "health_check_failed", flag: stream.FailedHealthCheck}
)

// newHealthCheck builds the filter that answers a load balancer's health checks.
func newHealthCheck(fc *lds.FilterContext, typed *anypb.Any) (chain.Filter, error) {
	config := new(healthv3.HealthCheck)
	if !fc.Report.Unpack(typed, config) {
		return chain.Filter{}, nil
	}
	isCheck, passThrough := matcher.Headers(fc.Report, "headers", config.GetHeaders()), config.GetPassThroughMode().GetValue()
	return chain.Filter{Middleware: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			x := exchangeOf(r)
			x.info.HealthCheck = x.info.HealthCheck || isCheck.All(&x.info.Request)
			switch {
			case x.info.HealthCheck && fc.Unhealthy():
				w.Header().Set("X-Envoy-Immediate-Health-Check-Fail", "true")
				x.reply(w, unhealthy)
			case x.info.HealthCheck && !passThrough:
				x.reply(w, healthy)
			default:
				next.ServeHTTP(w, r)
			}
		})
	}}, nil
}
