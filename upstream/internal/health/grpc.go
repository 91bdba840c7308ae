package health

import (
	"encoding/binary"
	"net/http"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// grpcPrefixBytes is the size of what precedes a message: a flag for compression, and its length.
const grpcPrefixBytes = 5

type grpcProber struct {
	request
	authority string
}

func newGRPCProber(m *corev3.HealthCheck_GrpcHealthCheck, r config.Report) *grpcProber {
	message, err := proto.Marshal(&healthpb.HealthCheckRequest{Service: m.GetServiceName()})
	r.Fail("service_name", err)
	if grpcPrefixBytes+len(message) > maxSendBytes {
		r.Invalid("service_name", "exceeds the limit of %d bytes", maxSendBytes)
	}
	p := &grpcProber{authority: m.GetAuthority(), request: request{
		method: http.MethodPost,
		path:   healthpb.Health_Check_FullMethodName,
		header: http.Header{"User-Agent": {userAgent}, "Content-Type": {"application/grpc"}, "Te": {"trailers"}},
		body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...),
		keep:   1024,
	}}
	addHeaders(p.header, m.GetInitialMetadata(), r, "initial_metadata")
	return p
}

func (*grpcProber) defaultALPN() []string { return []string{"h2"} }

func (p *grpcProber) probe(l *link, c *Checker, hostname string) (outcome, error) {
	got, err := l.exchangeHTTP2(&p.request, authority(hostname, p.authority, c.Cluster))
	if err != nil || !serving(got) {
		return outcome{verdict: failed}, err
	}
	return outcome{verdict: passed}, nil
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
