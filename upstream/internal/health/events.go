package health

import (
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/health_check/event_sinks/file/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// eventLog says where a check's events go, and which results make one although they change nothing.
type eventLog struct {
	paths               []string
	checker             datav3.HealthCheckerType
	failures, successes bool
}

// parseEventLog returns nil if no file is named.
func parseEventLog(m *corev3.HealthCheck, r config.Report) *eventLog {
	var paths []string
	if path := m.GetEventLogPath(); path != "" { // deprecated, but Envoy still obeys it
		paths = append(paths, path)
	}
	for i, logger := range m.GetEventLogger() {
		r, sink := r.Index("event_logger", i), new(filev3.HealthCheckEventFileSink)
		switch name := config.TypeName(logger.GetTypedConfig()); {
		case name != proto.MessageName(sink):
			r.Ignore("", "events are written only to files, and not to "+string(name))
		case r.At("typed_config").Unpack(r.Unwrap(logger.GetTypedConfig()), sink):
			paths = append(paths, sink.GetEventLogPath())
		}
	}
	if paths == nil {
		return nil
	}
	slices.Sort(paths)
	log := &eventLog{paths: slices.Compact(paths), failures: m.GetAlwaysLogHealthCheckFailures(), successes: m.GetAlwaysLogHealthCheckSuccess()}
	switch {
	case m.GetHttpHealthCheck() != nil:
		log.checker = datav3.HealthCheckerType_HTTP
	case m.GetGrpcHealthCheck() != nil:
		log.checker = datav3.HealthCheckerType_GRPC
	default: // Envoy has no name for a program's own
		log.checker = datav3.HealthCheckerType_TCP
	}
	return log
}

// EventLogs lists the files that take the check's events.
func (c *Config) EventLogs() []string {
	if c.events == nil {
		return nil
	}
	return c.events.paths
}

// announce makes Envoy's events for an outcome that is about to move the session to the next state.
func (s *Session) announce(o outcome, next Result) {
	log, was, first := s.checker.config.events, s.state, !s.judged
	if log == nil {
		return
	}
	emit := func(e *datav3.HealthCheckEvent) {
		e.HealthCheckerType = log.checker
		s.target.OnEvent(e)
	}
	switch {
	case next.Healthy && !was.Healthy:
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_AddHealthyEvent{AddHealthyEvent: &datav3.HealthCheckAddHealthy{FirstCheck: first}}})
	case was.Healthy && !next.Healthy:
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_EjectUnhealthyEvent{
			EjectUnhealthyEvent: &datav3.HealthCheckEjectUnhealthy{FailureType: o.failureType(), HttpStatusCode: uint32(o.HTTPStatus)},
		}})
	case next.Passed && log.successes:
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_SuccessfulHealthCheckEvent{SuccessfulHealthCheckEvent: new(datav3.HealthCheckSuccessful)}})
	}
	switch {
	case !next.Passed && (first || log.failures):
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_HealthCheckFailureEvent{
			HealthCheckFailureEvent: &datav3.HealthCheckFailure{FailureType: o.failureType(), FirstCheck: first, HttpStatusCode: uint32(o.HTTPStatus)},
		}})
	case next.Degraded && !was.Degraded:
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_DegradedHealthyHost{DegradedHealthyHost: new(datav3.DegradedHealthyHost)}})
	case was.Degraded && !next.Degraded:
		emit(&datav3.HealthCheckEvent{Event: &datav3.HealthCheckEvent_NoLongerDegradedHost{NoLongerDegradedHost: new(datav3.NoLongerDegradedHost)}})
	}
}

func (o outcome) failureType() datav3.HealthCheckFailureType {
	switch {
	case o.passive:
		return datav3.HealthCheckFailureType_PASSIVE
	case o.timedOut:
		return datav3.HealthCheckFailureType_NETWORK_TIMEOUT
	case o.err != nil:
		return datav3.HealthCheckFailureType_NETWORK
	}
	return datav3.HealthCheckFailureType_ACTIVE
}
