// Package csds is the client status discovery service. It says of each resource that a server has from its control planes, a
// program's own watches included, whether it is awaited, accepted, rejected or missing. There is one ClientConfig for each source.
// Credentials are masked, but there is no authentication.
package csds

import (
	"context"
	"errors"
	"io"
	"net/http"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/internal/proto/redact"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/internal/service"
	"github.com/hearth/hearth/xds"
)

// Service returns the value for [server.Options.Services]. The admin address then serves CSDS, as gRPC and as JSON, and
// /config_dump also lists the resources for which Envoy's has no section.
func Service() server.Service {
	return server.Service(service.Set{CSDS: func(p *parts.Parts) service.CSDS { return reporter{of: p} }}.Seal())
}

// For returns the service of a server, to register on a gRPC server of one's own. It does not need [Service].
func For(srv *server.Server) statusv3.ClientStatusDiscoveryServiceServer {
	return reporter{of: parts.Of(srv)}
}

// reporter answers for one server.
type reporter struct {
	statusv3.UnimplementedClientStatusDiscoveryServiceServer
	of *parts.Parts
}

func (s reporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	calls := grpc.NewServer()
	defer calls.Stop()
	statusv3.RegisterClientStatusDiscoveryServiceServer(calls, s)
	calls.ServeHTTP(w, r)
}

// FetchClientStatus answers one request. As in gRPC's own clients, it takes no node_matchers, since there is one node.
func (s reporter) FetchClientStatus(_ context.Context, request *statusv3.ClientStatusRequest) (*statusv3.ClientStatusResponse, error) {
	if len(request.GetNodeMatchers()) > 0 {
		return nil, status.Error(codes.InvalidArgument, "node_matchers are for a control plane: this server answers for its own node")
	}
	return s.response(!request.GetExcludeResourceContents()), nil
}

// StreamClientStatus answers each request of a stream.
func (s reporter) StreamClientStatus(stream statusv3.ClientStatusDiscoveryService_StreamClientStatusServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var response *statusv3.ClientStatusResponse
		if err == nil {
			response, err = s.FetchClientStatus(stream.Context(), request)
		}
		if err == nil {
			err = stream.Send(response)
		}
		if err != nil {
			return err
		}
	}
}

func (s reporter) Status(contents bool) proto.Message { return s.response(contents) }

func (s reporter) response(contents bool) *statusv3.ClientStatusResponse {
	response := new(statusv3.ClientStatusResponse)
	for name, resources := range s.of.Sources.Resources() {
		config := &statusv3.ClientConfig{Node: proto.CloneOf(s.of.Node), ClientScope: name}
		for _, r := range resources {
			if !contents || xdstype.ByURL(r.TypeURL).Secret {
				r.Wire = nil
			}
			config.GenericXdsConfigs = append(config.GenericXdsConfigs, describe(r))
		}
		response.Config = append(response.Config, config)
	}
	redact.Message(response)
	return response
}

func (s reporter) Dump(typeURLs ...string) proto.Message {
	var all []*statusv3.ClientConfig_GenericXdsConfig
	for _, resources := range s.of.Sources.Resources(typeURLs...) {
		for _, r := range resources {
			all = append(all, describe(r))
		}
	}
	if all == nil {
		return nil
	}
	return &statusv3.ClientConfig{GenericXdsConfigs: all}
}

var standings = map[xds.Standing]adminv3.ClientResourceStatus{
	xds.Requested: adminv3.ClientResourceStatus_REQUESTED,
	xds.Accepted:  adminv3.ClientResourceStatus_ACKED,
	xds.Rejected:  adminv3.ClientResourceStatus_NACKED,
	xds.Missing:   adminv3.ClientResourceStatus_DOES_NOT_EXIST,
	xds.Failed:    adminv3.ClientResourceStatus_RECEIVED_ERROR,
}

func describe(r xds.ResourceStatus) *statusv3.ClientConfig_GenericXdsConfig {
	c := &statusv3.ClientConfig_GenericXdsConfig{TypeUrl: r.TypeURL, Name: r.Name, VersionInfo: r.Version, ClientStatus: standings[r.Standing]}
	if r.Wire != nil {
		c.XdsConfig = &anypb.Any{TypeUrl: r.TypeURL, Value: r.Wire}
	}
	if r.Error != "" {
		c.ErrorState = &adminv3.UpdateFailureState{Details: r.Error, VersionInfo: r.ErrorVersion}
	}
	return c
}
