package router

import (
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
)

var (
	headLate     = &httpio.Refusal{Status: http.StatusRequestTimeout, Details: "request_header_timeout", Reason: "request header timeout"}
	headIdle     = &httpio.Refusal{Status: http.StatusRequestTimeout}
	requestLate  = &httpio.Refusal{Status: http.StatusRequestTimeout}
	durationLate = &httpio.Refusal{Status: http.StatusRequestTimeout}

	headCauses = map[*httpio.Refusal]error{headIdle: errStreamIdle, requestLate: errRequestTimeout, durationLate: errMaxDuration}
)

// HeadTimeouts bounds the wait for a request's head, which comes before there is an exchange to keep time. It takes
// request_headers_timeout. As in Envoy, the limits of the whole request run from its first byte too.
func (rt *Router) HeadTimeouts(headers time.Duration) httpio.HeadTimeouts {
	t := httpio.HeadTimeouts{Idle: httpio.Timeout{After: rt.streamIdle, Refusal: headIdle}}
	for _, l := range [...]httpio.Timeout{
		{After: headers, Refusal: headLate}, {After: rt.requestLimit, Refusal: requestLate}, {After: rt.streamLimit, Refusal: durationLate},
	} {
		if l.After > 0 && (t.Whole.After == 0 || l.After < t.Whole.After) {
			t.Whole = l
		}
	}
	return t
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
