package outlier

import (
	"time"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/cluster/v3"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Event is an ejection, enforced or not, or a return. Its entry lacks the names of the cluster and the host.
type Event struct {
	Host  *Host
	Entry *datav3.OutlierDetectionEvent
}

// TakeEvents returns what has happened since the last call. Call it after each Judge, Sweep and Recover.
func (d *Detector) TakeEvents() []Event {
	events := d.events
	d.events = nil
	return events
}

var ejectionTypes = [Causes]datav3.OutlierEjectionType{
	ConsecutiveGatewayFailure:     datav3.OutlierEjectionType_CONSECUTIVE_GATEWAY_FAILURE,
	Consecutive5xx:                datav3.OutlierEjectionType_CONSECUTIVE_5XX,
	ConsecutiveLocalOriginFailure: datav3.OutlierEjectionType_CONSECUTIVE_LOCAL_ORIGIN_FAILURE,
	SuccessRate:                   datav3.OutlierEjectionType_SUCCESS_RATE,
	LocalOriginSuccessRate:        datav3.OutlierEjectionType_SUCCESS_RATE_LOCAL_ORIGIN,
	FailurePercentage:             datav3.OutlierEjectionType_FAILURE_PERCENTAGE,
	LocalOriginFailurePercentage:  datav3.OutlierEjectionType_FAILURE_PERCENTAGE_LOCAL_ORIGIN,
}

// note adds an event. The host must still have the time of its previous change.
func (d *Detector) note(h *Host, action datav3.Action, now time.Time) *datav3.OutlierDetectionEvent {
	e := &datav3.OutlierDetectionEvent{Action: action, Timestamp: timestamppb.New(now.Truncate(time.Millisecond)), NumEjections: h.ejections}
	if !h.changed.IsZero() {
		e.SecsSinceLastAction = wrapperspb.UInt64(uint64(now.Sub(h.changed) / time.Second))
	}
	d.events = append(d.events, Event{h, e})
	return e
}

func (d *Detector) noteReturn(h *Host, now time.Time) { d.note(h, datav3.Action_UNEJECT, now) }

func (d *Detector) noteEjection(h *Host, cause Cause, now time.Time) {
	e, origin := d.note(h, datav3.Action_EJECT, now), External
	e.Type, e.Enforced = ejectionTypes[cause], h.ejected
	if cause == LocalOriginSuccessRate || cause == LocalOriginFailurePercentage {
		origin = Local
	}
	switch rate := uint32(h.rate[origin].value); cause {
	case SuccessRate, LocalOriginSuccessRate:
		e.Event = &datav3.OutlierDetectionEvent_EjectSuccessRateEvent{EjectSuccessRateEvent: &datav3.OutlierEjectSuccessRate{
			HostSuccessRate: rate, ClusterAverageSuccessRate: uint32(d.mean[origin]), ClusterSuccessRateEjectionThreshold: uint32(d.threshold[origin].value),
		}}
	case FailurePercentage, LocalOriginFailurePercentage:
		e.Event = &datav3.OutlierDetectionEvent_EjectFailurePercentageEvent{EjectFailurePercentageEvent: &datav3.OutlierEjectFailurePercentage{HostSuccessRate: rate}}
	default:
		e.Event = &datav3.OutlierDetectionEvent_EjectConsecutiveEvent{EjectConsecutiveEvent: new(datav3.OutlierEjectConsecutive)}
	}
}
