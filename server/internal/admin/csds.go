package admin

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc"
)

// isStatusCall says whether a request is a gRPC call of CSDS.
func isStatusCall(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/"+statusv3.ClientStatusDiscoveryService_ServiceDesc.ServiceName+"/")
}

func (h *handler) serveStatusCall(w http.ResponseWriter, r *http.Request) {
	server := grpc.NewServer()
	defer server.Stop()
	statusv3.RegisterClientStatusDiscoveryServiceServer(server, h.ClientStatus())
	server.ServeHTTP(w, r)
}

func (h *handler) clientStatus(w http.ResponseWriter, q url.Values) {
	request := &statusv3.ClientStatusRequest{ExcludeResourceContents: q.Has("exclude_resource_contents")}
	response, err := h.ClientStatus().FetchClientStatus(context.Background(), request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	streamProto(w, response, 2)
}
