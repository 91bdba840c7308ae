// Package profiles adds Go's profiles to a server's admin interface, under /debug/pprof, for go tool pprof and go tool trace.
// Unlike net/http/pprof, it registers nothing with the program's default mux.
package profiles

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/internal/service"
)

const maxProfileSeconds = 300

// Service returns the value for [server.Options.Services].
func Service() server.Service {
	return server.Service(service.Set{Profiles: http.HandlerFunc(serve)}.Seal())
}

func serve(w http.ResponseWriter, r *http.Request) {
	name, q := path.Base(r.URL.Path), r.URL.Query()
	w.Header().Set("Content-Type", "application/octet-stream")
	var err error
	switch p := pprof.Lookup(name); {
	case name == "profile":
		err = record(r.Context(), q, func() error { return pprof.StartCPUProfile(w) }, pprof.StopCPUProfile)
	case name == "trace":
		err = record(r.Context(), q, func() error { return trace.Start(w) }, trace.Stop)
	case p == nil:
		err = fmt.Errorf("there is no profile named %q", name)
	default:
		debug, _ := strconv.Atoi(q.Get("debug")) // without it the profile is binary
		if p.WriteTo(w, debug) != nil {
			panic(http.ErrAbortHandler) // so that it does not look complete
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func record(ctx context.Context, q url.Values, start func() error, stop func()) error {
	seconds := 30
	if q.Has("seconds") {
		var err error
		seconds, err = strconv.Atoi(q.Get("seconds"))
		if err != nil || seconds < 1 || seconds > maxProfileSeconds {
			return fmt.Errorf("seconds: must be from 1 to %d", maxProfileSeconds)
		}
	}
	if err := start(); err != nil {
		return err
	}
	defer stop()
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
	case <-ctx.Done():
	}
	return nil
}
