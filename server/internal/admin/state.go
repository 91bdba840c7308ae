package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/proto"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/proto/redact"
	"github.com/hearth/hearth/internal/stats"
)

// maxRegexSize bounds the patterns in a query.
const maxRegexSize = 4096

func (h *handler) ready(w http.ResponseWriter, _ url.Values) {
	state := h.State()
	if state != Live {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, state)
}

func (h *handler) serverInfo(w http.ResponseWriter, _ url.Values) {
	format := jsonFormat
	format.EmitDefaultValues = true
	info := proto.CloneOf(h.Info())
	redact.Message(info) // a node's metadata may hold a token
	writeProto(w, format, info)
}

// initDump keeps Envoy's shape: one dump for each pending resource, with one target for each thing that it waits for.
func (h *handler) initDump(w http.ResponseWriter, q url.Values) {
	dumps := new(adminv3.UnreadyTargetsDumps)
	add := func(list []initmgr.Status, suffix string) {
		for _, s := range list {
			if mask := q.Get("mask"); mask != "" && !strings.EqualFold(mask, s.Kind) {
				continue
			}
			dump := &adminv3.UnreadyTargetsDumps_UnreadyTargetsDump{Name: s.Key.String() + suffix}
			for _, text := range waitTexts(s) {
				dump.TargetNames = append(dump.TargetNames, strings.ToValidUTF8(text, "\uFFFD"))
			}
			dumps.UnreadyTargetsDumps = append(dumps.UnreadyTargetsDumps, dump)
		}
	}
	p := h.Progress()
	add(p.Pending, "")
	add(p.TimedOut, " (start-up went on without it)")
	streamProto(w, dumps, 1)
}

// waitTexts says what an entry waits for, without naming the entry.
func waitTexts(s initmgr.Status) []string {
	if len(s.Waits) == 0 {
		return []string{strings.TrimSpace(strings.TrimPrefix(s.String(), s.Key.String()))}
	}
	texts := make([]string, len(s.Waits))
	for i, w := range s.Waits {
		texts[i] = w.String()
	}
	return texts
}

// pattern compiles a parameter, which is nil if absent. For a bad one it answers the request, and returns false.
func pattern(w http.ResponseWriter, q url.Values, key string) (*regexp.Regexp, bool) {
	text := q.Get(key)
	if text == "" {
		return nil, true
	}
	if len(text) > maxRegexSize {
		badRequest(w, "%s: longer than %d bytes", key, maxRegexSize)
		return nil, false
	}
	re, err := regexp.Compile(text)
	if err != nil {
		badRequest(w, "%s: %v", key, err)
	}
	return re, err == nil
}

// format reads the format parameter, whose default is "text". For a bad one it answers the request, and returns "".
func format(w http.ResponseWriter, q url.Values, others ...string) string {
	switch f := q.Get("format"); {
	case f == "" || f == "text":
		return "text"
	case slices.Contains(others, f):
		return f
	default:
		badRequest(w, "format: %q is not one of text, %s", f, strings.Join(others, ", "))
		return ""
	}
}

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
	tables := h.Stats()
	wanted := stats.Query{UsedOnly: q.Has("usedonly"), Filter: filter, TextReadouts: q.Has("text_readouts"), Type: only, View: h.StatsView()}
	if q.Get("format") == "prometheus" {
		tables, wanted = stats.Labelled(tables, wanted)
	}
	_ = write(w, tables, wanted) // the only error is that the client has gone
}

func (h *handler) resetCounters(w http.ResponseWriter, _ url.Values) {
	h.StatsView().ResetCounters(h.Stats())
	fmt.Fprint(w, ok)
}
