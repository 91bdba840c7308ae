package probe

import (
	"context"
	"encoding/binary"
	"net/http"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// grpcPrefixBytes is the size of what precedes a message: a flag for compression, and its length.
const grpcPrefixBytes = 5

type grpcProber struct {
	request
	authority string
}

// GRPC builds the check that calls grpc.health.v1.Health.
func GRPC(x extension.Context, r config.Report) extension.Probe {
	m, r := x.Cluster.GetHealthChecks()[0].GetGrpcHealthCheck(), r.At("grpc_health_check")
	message, err := proto.Marshal(&healthpb.HealthCheckRequest{Service: m.GetServiceName()})
	r.Fail("service_name", err)
	if grpcPrefixBytes+len(message) > maxSendBytes {
		r.Fail("service_name", config.OverLimit("exceeds the limit of %d bytes", maxSendBytes))
	}
	p := &grpcProber{authority: m.GetAuthority(), request: request{
		method: http.MethodPost,
		path:   healthpb.Health_Check_FullMethodName,
		header: http.Header{"User-Agent": {userAgent}, "Content-Type": {"application/grpc"}, "Te": {"trailers"}},
		body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...),
		keep:   1024,
	}}
	addHeaders(p.header, m.GetInitialMetadata(), r, "initial_metadata")
	return extension.Probe{Check: p.check, ALPN: []string{"h2"}}
}

func (p *grpcProber) check(ctx context.Context, t extension.Target) (v extension.Verdict, err error) {
	l, err := t.Connect()
	if err != nil {
		return v, err
	}
	got, err := exchangeHTTP2(ctx, l, &p.request, authority(t.Hostname, p.authority, t.Cluster))
	if err == nil && !serving(got) {
		v.Failure = "the service is not SERVING"
	}
	return v, err
}

func serving(got reply) bool {
	if got.status != http.StatusOK || got.header.Get("Grpc-Status") != "0" ||
		!strings.HasPrefix(got.header.Get("Content-Type"), "application/grpc") || len(got.body) < grpcPrefixBytes {
		return false
	}
	prefix, message := got.body[:grpcPrefixBytes], got.body[grpcPrefixBytes:]
	var answer healthpb.HealthCheckResponse
	return prefix[0] == 0 && binary.BigEndian.Uint32(prefix[1:]) == uint32(len(message)) &&
		proto.Unmarshal(message, &answer) == nil && answer.GetStatus() == healthpb.HealthCheckResponse_SERVING
}
