package admin

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hearth/hearth/internal/launcher"
	"github.com/hearth/hearth/lds"
)

const ok = "OK\n"

func (h *handler) failHealth(w http.ResponseWriter, _ url.Values) {
	h.server.SetHealthy(false)
	fmt.Fprint(w, ok)
}

func (h *handler) passHealth(w http.ResponseWriter, _ url.Values) {
	h.server.SetHealthy(true)
	fmt.Fprint(w, ok)
}

func (h *handler) reopenLogs(w http.ResponseWriter, _ url.Values) {
	if err := h.server.ReopenLogs(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprint(w, ok)
}

func (h *handler) drain(w http.ResponseWriter, q url.Values) {
	h.server.Drain(lds.DrainOptions{InboundOnly: q.Has("inboundonly"), Graceful: q.Has("graceful"), SkipExit: q.Has("skip_exit")})
	fmt.Fprint(w, ok)
}

func (h *handler) quit(w http.ResponseWriter, _ url.Values) {
	if h.Quit == nil {
		http.Error(w, "this program cannot be stopped through the admin interface", http.StatusNotImplemented)
		return
	}
	// The answer goes out whole first, since quitting closes its connection.
	w.Header().Set("Content-Length", strconv.Itoa(len(ok)))
	fmt.Fprint(w, ok)
	_ = http.NewResponseController(w).Flush() // a client that has gone still asked to quit
	h.Quit()
}

// logging has one logger, "hearth", where Envoy has one for each component.
func (h *handler) logging(w http.ResponseWriter, q url.Values) {
	if h.LogLevel == nil {
		http.Error(w, "this program's log level cannot be changed through the admin interface", http.StatusNotImplemented)
		return
	}
	var wanted *slog.Level
	for key := range q {
		if key != "level" && key != "hearth" {
			badRequest(w, "unknown logger %q: use /logging?level=LEVEL", key)
			return
		}
		level, err := launcher.ParseLevel(q.Get(key))
		if err != nil {
			badRequest(w, "%v", err)
			return
		}
		wanted = &level
	}
	if wanted != nil {
		h.LogLevel.Set(*wanted)
	}
	fmt.Fprintf(w, "active loggers:\n  hearth: %s\n", launcher.LevelName(h.LogLevel.Level()))
}
