package istio

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	statspb "istio.io/api/envoy/extensions/stats"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/stream"
)

const maxLabelSize = 256

// metric is one of the standard metrics, as the overrides have left it.
type metric struct {
	name    string
	labels  []label
	dropped bool
}

type label struct {
	name       string
	expression int // its index, or -1 for the standard value
}

// The standard metrics.
const (
	requests = iota
	duration
	requestBytes
	responseBytes
	requestMessages
	responseMessages
	opened
	closed
	sentBytes
	receivedBytes
)

func standardMetrics() []metric {
	var all []metric
	for _, group := range []struct {
		names  string
		labels []string
	}{
		{"requests_total request_duration_milliseconds request_bytes response_bytes", requestLabels},
		{"request_messages_total response_messages_total", peerLabels},
		{"tcp_connections_opened_total tcp_connections_closed_total tcp_sent_bytes_total tcp_received_bytes_total", tcpLabels},
	} {
		for name := range strings.FieldsSeq(group.names) {
			m := metric{name: name}
			for _, l := range group.labels {
				m.labels = append(m.labels, label{l, -1})
			}
			all = append(all, m)
		}
	}
	return all
}

// overrides is the metrics with the expressions that their labels use.
type overrides struct {
	metrics     []metric
	expressions []*expr.Program
}

var labelName = regexp.MustCompile(`\A[A-Za-z_][A-Za-z0-9_]*\z`)

// newOverrides rejects nothing, as in Istio: a fault in telemetry must not cost a listener.
func newOverrides(cfg *statspb.PluginConfig, env expr.Env, r config.Report) overrides {
	o, indexes := overrides{metrics: standardMetrics()}, map[string]int{}
	for i, override := range cfg.GetMetrics() {
		r := r.Index("metrics", i)
		var added []label
		for _, name := range slices.Sorted(maps.Keys(override.GetDimensions())) {
			text, at := override.GetDimensions()[name], r.At("dimensions["+name+"]")
			if !labelName.MatchString(name) || name == "le" || strings.HasPrefix(name, "__") {
				at.Ignore("", "a dimension whose name cannot be a label's")
				continue
			}
			if _, known := indexes[text]; !known {
				own := r.Fork()
				indexes[text], o.expressions = len(o.expressions), append(o.expressions, env.Parse(text, own))
				if err := own.Err(); err != nil {
					at.Ignore("", "the dimension is always unknown: "+err.Error())
				}
			}
			added = append(added, label{name, indexes[text]})
		}
		found := false
		for j := range o.metrics {
			if m := &o.metrics[j]; override.GetName() == "" || override.GetName() == m.name {
				m.apply(override, added)
				found = true
			}
		}
		if !found {
			r.Ignore("name", "an override of a metric that is not a standard one")
		}
	}
	return o
}

func (m *metric) apply(override *statspb.MetricConfig, added []label) {
	m.dropped = m.dropped || override.GetDrop()
	m.labels = slices.DeleteFunc(m.labels, func(l label) bool { return slices.Contains(override.GetTagsToRemove(), l.name) })
	for _, l := range added {
		if i := slices.IndexFunc(m.labels, func(old label) bool { return old.name == l.name }); i >= 0 {
			m.labels[i] = l
		} else {
			m.labels = append(m.labels, l)
		}
	}
}

func (o *overrides) dimensions(info *stream.Info) string {
	var joined strings.Builder
	for _, e := range o.expressions {
		text, ok := e.Text(info)
		if !ok {
			text = unknown
		}
		joined.WriteString(strings.ReplaceAll(clip(text), "\x00", ""))
		joined.WriteByte(0)
	}
	return joined.String()
}

func clip(text string) string { return text[:min(len(text), maxLabelSize)] }
