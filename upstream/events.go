package upstream

import (
	"bytes"
	"encoding/json"
	"time"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hearth/hearth/upstream/internal/outlier"
)

// logCheck completes an event of a host's checks, and writes it.
func (b *balanced) logCheck(h *Host, e *datav3.HealthCheckEvent) {
	e.Timestamp = timestamppb.New(time.Now().Truncate(time.Millisecond))
	e.ClusterName, e.Host = b.name, addressProto(h.endpoint.Load().Address)
	e.Metadata = h.endpoint.Load().Metadata.Proto()
	e.Locality = h.group.Load().Locality.Proto()
	b.manager.logEvent(e, b.checks.config.EventLogs()...)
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
		e.Entry.ClusterName, e.Entry.UpstreamUrl = b.name, byState[e.Host].Addr().String()
		b.manager.logEvent(e.Entry, path)
	}
}

// logEvent writes an event as one line of Envoy's JSON. It never waits.
func (m *Manager) logEvent(event proto.Message, paths ...string) {
	if m.options.EventLogs == nil {
		return
	}
	var line bytes.Buffer
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(event)
	if err == nil {
		err = json.Compact(&line, text) // protojson adds spaces at random
	}
	if err != nil {
		m.options.Logger.Warn("an event cannot be written", "error", err)
		return
	}
	line.WriteByte('\n')
	for _, path := range paths {
		m.options.EventLogs.Write(path, line.Bytes())
	}
}
