package upstream

import (
	"sync/atomic"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/protoeq"
)

var clusterMessage = (*clusterv3.Cluster)(nil).ProtoReflect().Descriptor()

// Groups of a cluster's fields.
var (
	socketFields = []protoreflect.Name{"transport_socket", "transport_socket_matches", "transport_socket_matcher"}
	// An open connection was shaped by these.
	connectionFields = append([]protoreflect.Name{
		"upstream_bind_config", "upstream_connection_options", "typed_extension_protocol_options", "http_protocol_options",
		"http2_protocol_options", "common_http_protocol_options", "upstream_http_protocol_options", "protocol_selection",
		"max_requests_per_connection", "per_connection_buffer_limit_bytes", "connection_pool_per_downstream_connection",
		"filters", "cluster_type",
	}, socketFields...)
	checkFields    = append([]protoreflect.Name{"health_checks"}, connectionFields...)
	readableFields = []protoreflect.Name{"metadata", "typed_extension_protocol_options"}
)

// resource is a version's encoded Cluster. Few clusters are ever asked for a part of it, so none is kept decoded until then.
type resource struct {
	wire     packed.Bytes
	readable atomic.Pointer[clusterv3.Cluster]
}

// Rebind gives the version its encoding: after Build, and later any of the same meaning, so that it lets the older bytes go.
func (v *Version) Rebind(wire packed.Bytes) { v.resource.Store(&resource{wire: wire}) }

// only returns the encoded cluster with no other fields than these.
func (v *Version) only(fields []protoreflect.Name) []byte {
	return protoeq.Only(clusterMessage, v.resource.Load().wire.Bytes(), fields...)
}

func (v *Version) agrees(other *Version, fields []protoreflect.Name) bool {
	return protoeq.Equal(clusterMessage, v.only(fields), other.only(fields))
}

// SameSockets reports whether two versions choose their transport sockets alike.
func (v *Version) SameSockets(other *Version) bool { return v.agrees(other, socketFields) }

func (c *Cluster) readable() *clusterv3.Cluster {
	v := c.serving.Load()
	if v == nil {
		return nil
	}
	return ensure(&v.resource.Load().readable, func() *clusterv3.Cluster {
		m := new(clusterv3.Cluster)
		_ = proto.Unmarshal(v.only(readableFields), m) // it has been validated
		return m
	})
}

// Metadata returns the cluster's metadata, or nil. Nobody may change it.
func (c *Cluster) Metadata() *corev3.Metadata { return c.readable().GetMetadata() }

// ProtocolOptions returns one entry of the cluster's typed_extension_protocol_options, or nil. Nobody may change it.
func (c *Cluster) ProtocolOptions(name string) *anypb.Any {
	return c.readable().GetTypedExtensionProtocolOptions()[name]
}
