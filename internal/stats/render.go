package stats

import (
	"io"
	"regexp"

	"github.com/prometheus/client_golang/prometheus"
)

// Query selects statistics. The zero Query selects them all.
type Query struct {
	UsedOnly     bool           // leave out counters at 0 and empty text readouts
	Filter       *regexp.Regexp // if set, must match some part of Envoy's name
	TextReadouts bool           // include text readouts in Prometheus output; the other formats always have them
}

// WriteText writes "name: value" lines, as /stats does.
func WriteText(w io.Writer, tables []Table, q Query) error { return nil }

// WriteJSON writes what /stats?format=json does.
func WriteJSON(w io.Writer, tables []Table, q Query) error { return nil }

// WritePrometheus writes Prometheus's text format.
func WritePrometheus(w io.Writer, tables []Table, q Query) error { return nil }

// NewCollector returns a collector that calls snapshot on each scrape.
func NewCollector(snapshot func() []Table) prometheus.Collector { return nil }
