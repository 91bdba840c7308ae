package admin

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/hearth/hearth/internal/stats"
)

func (h *handler) prometheus(w http.ResponseWriter, q url.Values) {
	q.Set("format", "prometheus")
	h.stats(w, q)
}

func (h *handler) stats(w http.ResponseWriter, q url.Values) {
	filter, valid := pattern(w, q, "filter")
	if !valid {
		return
	}
	only, known := map[string]stats.Type{
		"": stats.All, "All": stats.All, "Counters": stats.Counters, "Gauges": stats.Gauges, "TextReadouts": stats.TextReadouts, "Histograms": stats.Histograms,
	}[q.Get("type")]
	if !known {
		badRequest(w, "type: %q is not one of All, Counters, Gauges, TextReadouts, Histograms", q.Get("type"))
		return
	}
	write := stats.WriteText
	switch format(w, q, "json", "prometheus") {
	case "":
		return
	case "json":
		w.Header().Set("Content-Type", "application/json")
		write = stats.WriteJSON
	case "prometheus":
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		write = stats.WritePrometheus
	}
	tables := h.server.Stats()
	wanted := stats.Query{UsedOnly: q.Has("usedonly"), Filter: filter, TextReadouts: q.Has("text_readouts"), Type: only, View: h.server.StatsView()}
	if q.Get("format") == "prometheus" {
		tables, wanted = stats.Labelled(tables, wanted)
	}
	_ = write(w, tables, wanted) // the only error is that the client has gone
}

func (h *handler) resetCounters(w http.ResponseWriter, _ url.Values) {
	h.server.StatsView().ResetCounters(h.server.Stats())
	fmt.Fprint(w, ok)
}
