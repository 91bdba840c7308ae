package callout

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const (
	defaultMaxMessage = 16 << 20
	prefixLength      = 5 // of a gRPC message: the compression flag and the length
)

// ErrUnsendable matches the error for a message that cannot be encoded. The service is not at fault and a client may be,
// so it must not count as a failure that lets the client in.
var ErrUnsendable = errors.New("the message cannot be encoded")

// GRPC calls the unary methods of a service.
type GRPC struct {
	Client
	authority string
	metadata  stream.Edits
}

// NewGRPC reads a service, at which the report stands. The timeout holds if the service has none.
func NewGRPC(cfg *corev3.GrpcService, timeout time.Duration, cluster func(string) *upstream.Cluster, r config.Report) *GRPC {
	envoy := cfg.GetEnvoyGrpc()
	switch {
	case cfg.GetGoogleGrpc() != nil:
		r.Unsupported("google_grpc", "a filter's call that does not go through a cluster (use envoy_grpc)")
	case envoy == nil:
		r.Invalid("", "needs envoy_grpc")
	}
	g := &GRPC{
		Client: Client{
			Cluster: cluster(envoy.GetClusterName()), Timeout: r.Duration("timeout", cfg.GetTimeout(), timeout),
			Retry: route.NewCallRetryPolicy(cfg.GetRetryPolicy(), "", r.At("retry_policy")),
			Limit: prefixLength + int64(cmp.Or(envoy.GetMaxReceiveMessageLength().GetValue(), defaultMaxMessage)),
		},
		authority: cmp.Or(envoy.GetAuthority(), envoy.GetClusterName()),
		metadata:  NewHeaders(cfg.GetInitialMetadata(), r, "initial_metadata"),
	}
	if !httpio.ValidHost(g.authority) { // as the names of Istio's clusters are not
		g.authority = url.QueryEscape(g.authority)
	}
	return g
}

// NewHeaders compiles a repeated field of headers, whose values are format strings and replace those that are there.
func NewHeaders(headers []*corev3.HeaderValue, r config.Report, field string) stream.Edits {
	options := make([]*corev3.HeaderValueOption, len(headers))
	for i, h := range headers {
		options[i] = &corev3.HeaderValueOption{Header: h, AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD}
	}
	return stream.NewAdditions(options, r, field)
}

// CheckVersion rejects any version of the transport but 3. The report stands at the message that has the field.
func CheckVersion(version corev3.ApiVersion, r config.Report) {
	if version != corev3.ApiVersion_AUTO && version != corev3.ApiVersion_V3 {
		r.Invalid("transport_api_version", "%v has been removed: write V3", version)
	}
}

// Request returns the head of a call on behalf of a request or connection. The method is "/package.Service/Method".
func (g *GRPC) Request(method string, info *stream.Info) *http.Request {
	h := make(http.Header, 4)
	g.metadata.Apply(h, info)
	h["Content-Type"], h["Te"] = []string{"application/grpc"}, []string{"trailers"}
	if ms := g.Timeout.Milliseconds(); 0 < ms && ms < 1e8 {
		h["Grpc-Timeout"] = []string{strconv.FormatInt(ms, 10) + "m"}
	}
	return &http.Request{
		Method: http.MethodPost, URL: &url.URL{Scheme: "http", Host: g.authority, Path: method}, Host: g.authority,
		Proto: "HTTP/2.0", ProtoMajor: 2, Header: h,
	}
}

// Invoke makes a call whose head is from [GRPC.Request]. It succeeds only for one whole message and the status OK.
func (g *GRPC) Invoke(ctx context.Context, req *http.Request, in, out proto.Message) error {
	frame, err := encode(in)
	if err != nil {
		return err
	}
	resp, err := g.Do(ctx, req, frame)
	if err != nil {
		return err
	}
	return resp.unary(out)
}

func encode(m proto.Message) ([]byte, error) {
	frame, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, prefixLength, 1024), m)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnsendable, err)
	}
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-prefixLength))
	return frame, nil
}

func (r *Response) unary(out proto.Message) error {
	last := r.Trailer
	if len(last["Grpc-Status"]) == 0 {
		last = r.Header
	}
	switch status := last.Get("Grpc-Status"); {
	case r.StatusCode != http.StatusOK:
		return fmt.Errorf("the gRPC service answered with HTTP status %d", r.StatusCode)
	case r.Cut != nil:
		return r.Cut
	case status != "0":
		return fmt.Errorf("the gRPC service answered with status %q: %.200s", status, last.Get("Grpc-Message"))
	case len(r.Data) < prefixLength || r.Data[0] != 0 || int64(binary.BigEndian.Uint32(r.Data[1:])) != int64(len(r.Data)-prefixLength):
		return errors.New("the gRPC service did not answer with one uncompressed message")
	}
	return proto.Unmarshal(r.Data[prefixLength:], out)
}
