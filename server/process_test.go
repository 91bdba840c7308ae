package server_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/profiles"
)

// It runs outside a bubble, since the profiler has goroutines and a clock of its own.
func TestAdminPortServesMemoryAndProfiles(t *testing.T) {
	opts := quiet
	opts.Services = []server.Service{profiles.Service()}
	srv := must(server.New(bootstrap(t, "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}"), opts))
	defer srv.Close()
	same(t, "error", nil, srv.Start(t.Context()))
	get := func(target string, status int) string {
		t.Helper()
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+srv.AdminAddr().String()+target, nil))
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		same(t, "the status of "+target, status, response.StatusCode)
		return string(must(io.ReadAll(response.Body)))
	}

	var memory adminv3.Memory
	same(t, "error", nil, protojson.Unmarshal([]byte(get("/memory", 200)), &memory))
	if memory.Allocated == 0 || memory.Allocated > memory.TotalPhysicalBytes || memory.TotalPhysicalBytes > memory.HeapSize {
		t.Errorf("the figures do not fit one another: %v", &memory)
	}

	mentions(t, get("/debug/pprof/goroutine?debug=1", 200), "goroutine profile: total", t.Name())
	for target, unit := range map[string]string{"heap": "inuse_space", "profile?seconds=1": "nanoseconds"} {
		profile := must(gzip.NewReader(strings.NewReader(get("/debug/pprof/"+target, 200))))
		same(t, target+" has "+unit, true, strings.Contains(string(must(io.ReadAll(profile))), unit))
	}
	mentions(t, get("/debug/pprof/nothing", 400), `no profile named "nothing"`)
	for _, target := range []string{"profile?seconds=0", "profile?seconds=301", "trace?seconds=soon"} {
		mentions(t, get("/debug/pprof/"+target, 400), "seconds: must be from 1 to 300")
	}
}
