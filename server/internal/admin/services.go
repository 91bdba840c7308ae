package admin

import (
	"net/http"
	"net/url"

	"github.com/hearth/hearth/server/internal/service"
)

const (
	profilesPath = "/debug/pprof"
	// statusCalls starts the path of each gRPC call of CSDS.
	statusCalls = "/envoy.service.status.v3.ClientStatusDiscoveryService/"
)

func (h *handler) profile(w http.ResponseWriter, r *http.Request) {
	if h.Profiles == nil {
		http.Error(w, "profiles: "+service.Missing("profiles"), http.StatusNotImplemented)
		return
	}
	h.Profiles.ServeHTTP(w, r)
}

func (h *handler) statusCall(w http.ResponseWriter, r *http.Request) {
	if h.CSDS == nil {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", "12") // unimplemented
		w.Header().Set("Grpc-Message", "CSDS: "+service.Missing("csds"))
		return
	}
	h.CSDS.ServeHTTP(w, r)
}

func (h *handler) clientStatus(w http.ResponseWriter, q url.Values) {
	if h.CSDS == nil {
		http.Error(w, "CSDS: "+service.Missing("csds"), http.StatusNotImplemented)
		return
	}
	streamProto(w, h.CSDS.Status(!q.Has("exclude_resource_contents")), 2)
}
