package health

import (
	"encoding/json"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/health_check/event_sinks/file/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/logfile"
)

// Event is, as JSON, an envoy.data.core.v3.HealthCheckEvent, whose generated code is many times this size.
type Event struct {
	Checker string          `json:"health_checker_type"`
	Host    json.RawMessage `json:"host"`
	Cluster string          `json:"cluster_name"`

	// It has one of these.
	Ejected          *detail `json:"eject_unhealthy_event,omitempty"`
	Added            *detail `json:"add_healthy_event,omitempty"`
	Passed           *detail `json:"successful_health_check_event,omitempty"`
	Failed           *detail `json:"health_check_failure_event,omitempty"`
	Degraded         *detail `json:"degraded_healthy_host,omitempty"`
	NoLongerDegraded *detail `json:"no_longer_degraded_host,omitempty"`

	Timestamp logfile.Time    `json:"timestamp"`
	Metadata  json.RawMessage `json:"metadata,omitempty"`
	Locality  json.RawMessage `json:"locality,omitempty"`
}

// detail has the fields of every kind of [Event].
type detail struct {
	FailureType string  `json:"failure_type,omitempty"`
	FirstCheck  *bool   `json:"first_check,omitempty"`
	HTTPStatus  *uint32 `json:"http_status_code,omitempty"`
}

// eventLog says where a check's events go, and which results make one although they change nothing.
type eventLog struct {
	paths               []string
	checker             string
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
		log.checker = "HTTP"
	case m.GetGrpcHealthCheck() != nil:
		log.checker = "GRPC"
	default: // Envoy has no name for a program's own
		log.checker = "TCP"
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
	emit := func(e *Event) {
		e.Checker = log.checker
		s.target.OnEvent(e)
	}
	status := uint32(o.HTTPStatus)
	switch {
	case next.Healthy && !was.Healthy:
		emit(&Event{Added: &detail{FirstCheck: new(first)}})
	case was.Healthy && !next.Healthy:
		emit(&Event{Ejected: &detail{FailureType: o.failureType(), HTTPStatus: new(status)}})
	case next.Passed && log.successes:
		emit(&Event{Passed: new(detail)})
	}
	switch {
	case !next.Passed && (first || log.failures):
		emit(&Event{Failed: &detail{FailureType: o.failureType(), FirstCheck: new(first), HTTPStatus: new(status)}})
	case next.Degraded && !was.Degraded:
		emit(&Event{Degraded: new(detail)})
	case was.Degraded && !next.Degraded:
		emit(&Event{NoLongerDegraded: new(detail)})
	}
}

func (o outcome) failureType() string {
	switch {
	case o.passive:
		return "PASSIVE"
	case o.timedOut:
		return "NETWORK_TIMEOUT"
	case o.err != nil:
		return "NETWORK"
	}
	return "ACTIVE"
}
