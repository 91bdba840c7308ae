package router

import (
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
)

// HeadLimit bounds the wait for a request's head, which comes before there is an exchange to keep time.
type HeadLimit struct {
	After   time.Duration   // 0 is no limit
	Refusal *httpio.Refusal // for [Exchange.RefuseHead]
}

var (
	headLate     = &httpio.Refusal{Status: http.StatusRequestTimeout, Details: "request_header_timeout", Reason: "request header timeout"}
	headIdle     = &httpio.Refusal{Status: http.StatusRequestTimeout}
	requestLate  = &httpio.Refusal{Status: http.StatusRequestTimeout}
	durationLate = &httpio.Refusal{Status: http.StatusRequestTimeout}

	headCauses = map[*httpio.Refusal]error{headIdle: errStreamIdle, requestLate: errRequestTimeout, durationLate: errMaxDuration}
)

// HeadLimits returns the limits from a head's first byte and from its latest, given request_headers_timeout. As in Envoy,
// those of the whole request run from its first byte too.
func (rt *Router) HeadLimits(headers time.Duration) (whole, idle HeadLimit) {
	for _, l := range [...]HeadLimit{{headers, headLate}, {rt.requestLimit, requestLate}, {rt.streamLimit, durationLate}} {
		if l.After > 0 && (whole.After == 0 || l.After < whole.After) {
			whole = l
		}
	}
	return whole, HeadLimit{rt.streamIdle, headIdle}
}

// RefuseHead is [Exchange.Refuse] for a head that a codec has refused.
func (x *Exchange) RefuseHead(refusal *httpio.Refusal) *http.Response {
	reply := Refusal(refusal.Status, refusal.Details)
	if cause := headCauses[refusal]; cause != nil {
		reply = x.explain(cause)
		reply.Status = refusal.Status
	} else if refusal == headLate {
		x.rt.stats.headerTimeouts.Add(1)
		reply = &filter.Reply{Status: refusal.Status, Body: refusal.Reason, Details: refusal.Details}
	}
	return x.Refuse(reply)
}
