package server_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/csds"
	"github.com/hearth/hearth/server/hds"
)

func TestServiceThatIsNotLinkedSaysWhatToImport(t *testing.T) {
	const lacking = "hds_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: none}}], config_validators: [{name: a, typed_config: {'@type': type.googleapis.com/google.protobuf.Struct, value: {}}}]}"
	ignored, err := server.Validate(bootstrap(t, lacking), quiet)
	wantErr(t, err)
	same(t, "fields with no effect", 1, len(ignored))
	mentions(t, ignored[0].Error(), "hds_config", "hearth/server/hds", "hds.Service()")
	_, err = server.Validate(bootstrap(t, lacking), server.Options{Services: []server.Service{{}, hds.Service(), csds.Service()}})
	mentions(t, fmt.Sprint(err), "hds_config", `"none"`)

	srv := started(t, lacking)
	for target, pkg := range map[string]string{"/v3/discovery:client_status": "csds", "/debug/pprof/heap": "profiles"} {
		page := httptest.NewRecorder()
		srv.AdminHandler().ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil))
		same(t, "the status of "+target, http.StatusNotImplemented, page.Code)
		mentions(t, page.Body.String(), "hearth/server/"+pkg, pkg+".Service()")
	}

	conn := must(grpc.NewClient("passthrough:///"+srv.AdminAddr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	_, err = statusv3.NewClientStatusDiscoveryServiceClient(conn).FetchClientStatus(t.Context(), new(statusv3.ClientStatusRequest))
	same(t, "the code of a call", codes.Unimplemented, status.Code(err))
	mentions(t, fmt.Sprint(err), "hearth/server/csds")
	_, err = csds.For(srv).FetchClientStatus(t.Context(), new(statusv3.ClientStatusRequest))
	wantErr(t, err)
}
