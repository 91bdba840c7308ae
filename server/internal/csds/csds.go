// Package csds describes what a server has from its control planes, in the terms of the client status discovery service.
package csds

import (
	"context"
	"errors"
	"io"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/proto/redact"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

// Service answers for one server, with one ClientConfig for each of its sources. Credentials are masked.
type Service struct {
	statusv3.UnimplementedClientStatusDiscoveryServiceServer
	Node    *corev3.Node
	Sources *source.Set
}

// FetchClientStatus answers one request. As in gRPC's own clients, it takes no node_matchers, since there is one node.
func (s Service) FetchClientStatus(_ context.Context, request *statusv3.ClientStatusRequest) (*statusv3.ClientStatusResponse, error) {
	if len(request.GetNodeMatchers()) > 0 {
		return nil, status.Error(codes.InvalidArgument, "node_matchers are for a control plane: this server answers for its own node")
	}
	response := new(statusv3.ClientStatusResponse)
	for name, resources := range s.Sources.Resources() {
		config := &statusv3.ClientConfig{Node: proto.CloneOf(s.Node), ClientScope: name}
		for _, r := range resources {
			if request.GetExcludeResourceContents() || xdstype.ByURL(r.TypeURL).Secret {
				r.Wire = nil
			}
			config.GenericXdsConfigs = append(config.GenericXdsConfigs, describe(r))
		}
		response.Config = append(response.Config, config)
	}
	redact.Message(response)
	return response, nil
}

// StreamClientStatus answers each request of a stream.
func (s Service) StreamClientStatus(stream statusv3.ClientStatusDiscoveryService_StreamClientStatusServer) error {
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

// Describe lists the resources of some types, unredacted. The bytes in its Anys must not be changed.
func Describe(sources *source.Set, typeURLs ...string) (all []*statusv3.ClientConfig_GenericXdsConfig) {
	for _, resources := range sources.Resources(typeURLs...) {
		for _, r := range resources {
			all = append(all, describe(r))
		}
	}
	return all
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
