// Package admin is Envoy's admin interface, and a page that says why a server is not ready.
package admin

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"unicode"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/server/internal/service"
	"github.com/hearth/hearth/upstream"
)

// Live is the state of a server that is ready.
const Live = adminv3.ServerInfo_LIVE

// Backend is the server behind the interface. Its methods suit any goroutine. What they return may share memory with
// the server, and must not be changed.
type Backend interface {
	State() adminv3.ServerInfo_State
	Info() *adminv3.ServerInfo
	Progress() warm.Progress
	Streams() []source.Status
	Clusters() []string
	Hosts(cluster string) []upstream.HostStatus
	ClusterStatuses(names []string) iter.Seq[*adminv3.ClusterStatus] // without their hosts
	HostStatuses(cluster string) iter.Seq2[*upstream.Host, *adminv3.HostStatus]
	Listeners() *adminv3.Listeners
	Dump(endpoints bool) Dump
	InPanic(cluster string) bool
	Failures() []lds.Failure
	Certificates() *adminv3.Certificates
	Explain(context.Context, lds.Question) (lds.Explanation, error)
	Stats() []stats.Table
	StatsView() *stats.View
	Runtime() *layers.Stack
	SetHealthy(healthy bool)
	ReopenLogs() error
	Drain(lds.DrainOptions)
}

// Options holds what only some programs can offer.
type Options struct {
	LogLevel *slog.LevelVar
	Quit     func()
	CSDS     service.CSDS
	Profiles http.Handler
}

type handler struct {
	Options
	server    Backend
	origins   *http.CrossOriginProtection
	rendering sync.Mutex // held while a large resource is decoded for a page
}

type route struct {
	path    string
	changes bool // so it needs POST
	help    string
	serve   func(*handler, http.ResponseWriter, url.Values)
}

func routes() []route {
	return []route{
		{"/", false, "why the server is or is not ready", (*handler).home},
		{"/status", false, "the same as text; 200 only when ready", (*handler).status},
		{explainPath, false, "what would become of a request (url, method, header, listener, peer, source, alpn, format)", (*handler).help},
		{"/ready", false, "the server's state; 200 only when it is LIVE", (*handler).ready},
		{"/init_dump", false, "what is warming, and what timed out (mask)", (*handler).initDump},
		{"/server_info", false, "version, state and node", (*handler).serverInfo},
		{"/clusters", false, "active clusters and their hosts (format, filter)", (*handler).clusters},
		{"/listeners", false, "active listeners (format)", (*handler).listeners},
		{"/certs", false, "the certificates of listeners and clusters", (*handler).certs},
		{"/config_dump", false, "the configuration in force (resource, mask, name_regex, include_eds)", (*handler).configDump},
		{"/stats", false, "statistics (format, filter, usedonly, type)", (*handler).stats},
		{"/stats/prometheus", false, "statistics for Prometheus (filter, usedonly, text_readouts)", (*handler).prometheus},
		{"/runtime", false, "runtime keys, by layer", (*handler).runtime},
		{"/v3/discovery:client_status", false, "how each xDS resource stands, as CSDS has it (exclude_resource_contents)", (*handler).clientStatus},
		{"/memory", false, "the process's memory", (*handler).memory},
		{profilesPath, false, "Go's profiles: add profile or trace (seconds), heap, goroutine (debug), and so on", (*handler).help},
		{"/help", false, "this list", (*handler).help},
		{"/logging", true, "read or set the log level (level)", (*handler).logging},
		{"/runtime_modify", true, "set keys of the admin layer (KEY=VALUE)", (*handler).modifyRuntime},
		{"/reset_counters", true, "make all counters read 0", (*handler).resetCounters},
		{"/reopen_logs", true, "open the files of logs again", (*handler).reopenLogs},
		{"/healthcheck/fail", true, "fail health checks and ask clients to leave", (*handler).failHealth},
		{"/healthcheck/ok", true, "undo that", (*handler).passHealth},
		{"/drain_listeners", true, "drain listeners (inboundonly, graceful, skip_exit)", (*handler).drain},
		{"/quitquitquit", true, "exit", (*handler).quit},
	}
}

// NewHandler returns the admin interface.
func NewHandler(b Backend, opts Options) http.Handler {
	return &handler{server: b, Options: opts, origins: http.NewCrossOriginProtection()}
}

// cleanPath undoes repeated slashes in place: a mux would redirect, and Envoy Gateway asks for "//stats".
func cleanPath(r *http.Request) string { return path.Clean("/" + r.URL.Path) }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, statusCalls) {
		h.statusCall(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-cache, max-age=0")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	wanted := cleanPath(r)
	if strings.HasPrefix(wanted, profilesPath+"/") {
		h.profile(w, r)
		return
	}
	if wanted == explainPath {
		h.explain(w, r)
		return
	}
	for _, route := range routes() {
		switch {
		case route.path != wanted:
			continue
		case route.changes && r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "this path makes a change, and needs POST", http.StatusMethodNotAllowed)
		case h.origins.Check(r) != nil:
			http.Error(w, "cross-site requests are refused", http.StatusForbidden)
		default:
			if raw, err := parameters(w, r); err != nil {
				badRequest(w, "reading the form: %v", err)
			} else {
				route.serve(h, w, query(raw))
			}
		}
		return
	}
	w.WriteHeader(http.StatusNotFound)
	fmt.Fprintln(w, "invalid path")
	h.help(w, nil)
}

func (*handler) help(w http.ResponseWriter, _ url.Values) {
	fmt.Fprintln(w, "admin commands are:")
	for _, r := range routes() {
		method := ""
		if r.changes {
			method = " (POST)"
		}
		fmt.Fprintf(w, "  %s%s: %s\n", r.path, method, r.help)
	}
}

func badRequest(w http.ResponseWriter, format string, args ...any) {
	http.Error(w, fmt.Sprintf(format, args...), http.StatusBadRequest)
}

// oneLine keeps text from configuration from starting a line of its own, or from steering a terminal.
func oneLine(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}
