package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/proto/redact"
)

func (h *handler) ready(w http.ResponseWriter, _ url.Values) {
	state := h.server.State()
	if state != Live {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, state)
}

func (h *handler) serverInfo(w http.ResponseWriter, _ url.Values) {
	info := proto.CloneOf(h.server.Info())
	redact.Message(info) // a node's metadata may hold a token
	writeProto(w, info)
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
	p := h.server.Progress()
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

func (h *handler) certs(w http.ResponseWriter, _ url.Values) {
	streamProto(w, h.server.Certificates(), 1)
}

func (h *handler) listeners(w http.ResponseWriter, q url.Values) {
	switch format(w, q, "json") {
	case "json":
		streamProto(w, h.server.Listeners(), 1)
	case "text":
		for _, l := range h.server.Listeners().GetListenerStatuses() {
			for _, a := range append([]*corev3.Address{l.GetLocalAddress()}, l.GetAdditionalLocalAddresses()...) {
				fmt.Fprintln(w, oneLine(l.GetName()+"::"+addressText(a)))
			}
		}
	}
}
