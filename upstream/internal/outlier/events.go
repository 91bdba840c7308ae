package outlier

import (
	"time"

	"github.com/hearth/hearth/internal/logfile"
)

// Event is an ejection, enforced or not, or a return. As JSON it is an envoy.data.cluster.v3.OutlierDetectionEvent, whose
// generated code is many times this size. The taker fills in the names of the cluster and the host.
type Event struct {
	Host      *Host        `json:"-"`
	Type      string       `json:"type"`
	Timestamp logfile.Time `json:"timestamp"`
	SinceLast *uint64      `json:"secs_since_last_action,string,omitempty"`
	Cluster   string       `json:"cluster_name"`
	Upstream  string       `json:"upstream_url"`
	Action    string       `json:"action"`
	Ejections uint32       `json:"num_ejections"`
	Enforced  bool         `json:"enforced"`

	// An ejection has one of these.
	SuccessRate       *rates    `json:"eject_success_rate_event,omitempty"`
	Consecutive       *struct{} `json:"eject_consecutive_event,omitempty"`
	FailurePercentage *rates    `json:"eject_failure_percentage_event,omitempty"`
}

type rates struct {
	Host      uint32  `json:"host_success_rate"`
	Average   *uint32 `json:"cluster_average_success_rate,omitempty"`
	Threshold *uint32 `json:"cluster_success_rate_ejection_threshold,omitempty"`
}

// TakeEvents returns what has happened since the last call. Call it after each Judge, Sweep and Recover.
func (d *Detector) TakeEvents() []Event {
	events := d.events
	d.events = nil
	return events
}

var ejectionTypes = [Causes]string{
	ConsecutiveGatewayFailure:     "CONSECUTIVE_GATEWAY_FAILURE",
	Consecutive5xx:                "CONSECUTIVE_5XX",
	ConsecutiveLocalOriginFailure: "CONSECUTIVE_LOCAL_ORIGIN_FAILURE",
	SuccessRate:                   "SUCCESS_RATE",
	LocalOriginSuccessRate:        "SUCCESS_RATE_LOCAL_ORIGIN",
	FailurePercentage:             "FAILURE_PERCENTAGE",
	LocalOriginFailurePercentage:  "FAILURE_PERCENTAGE_LOCAL_ORIGIN",
}

// newEvent needs the host still to have the time of its previous change.
func newEvent(h *Host, action string, cause Cause, now time.Time) Event {
	e := Event{Host: h, Type: ejectionTypes[cause], Timestamp: logfile.Time(now), Action: action, Ejections: h.ejections}
	if !h.changed.IsZero() {
		e.SinceLast = new(uint64(now.Sub(h.changed) / time.Second))
	}
	return e
}

// noteReturn gives the type its default, as Envoy does.
func (d *Detector) noteReturn(h *Host, now time.Time) {
	d.events = append(d.events, newEvent(h, "UNEJECT", Consecutive5xx, now))
}

func (d *Detector) noteEjection(h *Host, cause Cause, now time.Time) {
	e, origin := newEvent(h, "EJECT", cause, now), External
	e.Enforced = h.ejected
	if cause == LocalOriginSuccessRate || cause == LocalOriginFailurePercentage {
		origin = Local
	}
	switch rate := uint32(h.rate[origin].value); cause {
	case SuccessRate, LocalOriginSuccessRate:
		e.SuccessRate = &rates{rate, new(uint32(d.mean[origin])), new(uint32(d.threshold[origin].value))}
	case FailurePercentage, LocalOriginFailurePercentage:
		e.FailurePercentage = &rates{Host: rate}
	default:
		e.Consecutive = new(struct{})
	}
	d.events = append(d.events, e)
}
