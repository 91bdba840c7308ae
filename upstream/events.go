package upstream

import (
	"bytes"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/outlier"
)

// logCheck completes an event of a host's checks, and writes it.
func (b *balanced) logCheck(h *Host, e *health.Event) {
	endpoint := h.endpoint.Load()
	e.Timestamp, e.Cluster = logfile.Time(time.Now()), b.name
	e.Host, e.Metadata = messageJSON(addressProto(endpoint.Address)), messageJSON(endpoint.Metadata.Proto())
	e.Locality = messageJSON(h.group.Load().Locality.Proto())
	logEvent(b.manager, e, b.checks.config.EventLogs()...)
}

// messageJSON returns nil for no message, and for one that JSON cannot express.
func messageJSON(m proto.Message) json.RawMessage {
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err != nil || !m.ProtoReflect().IsValid() {
		return nil
	}
	return text
}

// logOutliers writes the detector's new events, each of which is about one of the hosts.
func (b *balanced) logOutliers(hosts ...*Host) {
	events, path := b.ejections.detector.TakeEvents(), b.manager.options.OutlierLog
	if len(events) == 0 || path == "" {
		return
	}
	byState := make(map[*outlier.Host]*Host, len(hosts))
	for _, h := range hosts {
		byState[&h.usage().outlier] = h
	}
	for _, e := range events {
		e.Cluster, e.Upstream = b.name, byState[e.Host].Addr().String()
		logEvent(b.manager, &e, path)
	}
}

// logEvent writes an event as one line of Envoy's JSON. It never waits.
func logEvent[E health.Event | outlier.Event](m *Manager, event *E, paths ...string) {
	if m.options.EventLogs == nil {
		return
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(event); err != nil {
		m.options.Logger.Warn("an event cannot be written", "error", err)
		return
	}
	for _, path := range paths {
		m.options.EventLogs.Write(path, line.Bytes())
	}
}
