package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"runtime/metrics"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
)

const maxProfileSeconds = 300

// memory gives Go's figures under the names of tcmalloc's.
func (*handler) memory(w http.ResponseWriter, _ url.Values) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	total, released := samples[1].Value.Uint64(), samples[2].Value.Uint64()
	format := jsonFormat
	format.EmitDefaultValues = true
	writeProto(w, format, &adminv3.Memory{
		Allocated: samples[0].Value.Uint64(), HeapSize: total, PageheapUnmapped: released, PageheapFree: samples[3].Value.Uint64(),
		TotalPhysicalBytes: total - released,
	})
}

// profile serves what go tool pprof and go tool trace fetch. Package net/http/pprof would register itself with the program's
// default mux.
func profile(w http.ResponseWriter, r *http.Request, name string) {
	q := query(r.URL.RawQuery)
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
		abortOn(p.WriteTo(w, debug))
	}
	if err != nil {
		badRequest(w, "%v", err)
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
