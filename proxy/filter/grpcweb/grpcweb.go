// Package grpcweb is Envoy's grpc_web filter, which lets a browser call a gRPC service.
package grpcweb

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	grpcwebv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_web/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/tally"
	"github.com/hearth/hearth/proxy/filter/internal/transform"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/stats"
)

const (
	binaryType = "application/grpc-web"
	textType   = "application/grpc-web-text"

	maxMessage = 16 << 10 // of an error page that becomes grpc-message
	maxMethods = 256      // that get statistics of their own
)

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(grpcwebv3.GrpcWeb)), Build: build}
}

type bridge struct {
	calls    filter.Slot[call]
	clusters *tally.Clusters
	methods  stats.Bounded
}

// call is what is kept of a gRPC-Web request.
type call struct {
	responseType string // empty for any other request
	method       string // "service/method"
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	ctx.Report.Unpack(typed, new(grpcwebv3.GrpcWeb))
	b := &bridge{
		clusters: tally.NewClusters(ctx.FilterContext, "grpc-web.{envoy_grpc_bridge_service}.{envoy_grpc_bridge_method}"),
		methods:  stats.Bounded{Max: maxMethods},
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: b.request, Response: b.response, Explain: filter.Edits(b.request)}}
}

func mediaType(h http.Header, name string) string { return strings.TrimSuffix(h.Get(name), "+proto") }

func (b *bridge) request(x *filter.Exchange) *filter.Reply {
	req := x.Request
	sent := mediaType(req.Header, "Content-Type")
	if sent != binaryType && sent != textType {
		return nil
	}
	c := call{responseType: binaryType, method: strings.TrimPrefix(x.RoutedPath(), "/")}
	if mediaType(req.Header, "Accept") == textType {
		c.responseType = textType
	}
	b.calls.Set(x, c)
	req.Header.Set("Content-Type", "application/grpc")
	req.Header.Set("Te", "trailers")
	req.Header.Set("Grpc-Accept-Encoding", "identity")
	req.Header.Del("Content-Length")
	if req.Body != http.NoBody {
		req.ContentLength = -1
		if sent == textType {
			req.Body = transform.Body(req.Body, new(textDecoder).step)
		}
	}
	return nil
}

func (b *bridge) response(x *filter.Exchange, resp *http.Response) {
	c := b.calls.Get(x)
	if c.responseType == "" {
		return
	}
	isGRPC := resp.StatusCode == http.StatusOK && (&match.Head{Header: resp.Header}).IsGRPC()
	if !isGRPC && resp.Header["Grpc-Status"] == nil {
		pageToStatus(resp)
	}
	resp.Header.Set("Content-Type", c.responseType+"+proto")
	b.count(x, c, resp.Header)
	if resp.Body == http.NoBody {
		return
	}
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
	resp.Header.Del("Trailer")
	resp.Body = transform.Body(resp.Body, appendTrailers(func() http.Header {
		trailer := resp.Trailer
		resp.Trailer = nil
		b.count(x, c, trailer)
		return trailer
	}))
	if c.responseType == textType {
		resp.Body = transform.Body(resp.Body, new(textEncoder).step)
	}
}

// pageToStatus turns a response that is not gRPC's, which the client could not read, into a status with the page as its message.
func pageToStatus(resp *http.Response) {
	page, _ := io.ReadAll(io.LimitReader(resp.Body, maxMessage)) // the call has failed, however much of the page comes
	resp.Body.Close()
	resp.Body, resp.ContentLength, resp.Trailer = http.NoBody, 0, nil
	resp.Header.Set("Content-Length", "0")
	httpio.SetGRPCStatus(resp.Header, stream.GRPCCode(resp.StatusCode), string(page))
}

// count notes the status of a call, if these fields have it.
func (b *bridge) count(x *filter.Exchange, c call, fields http.Header) {
	code, err := strconv.ParseUint(fields.Get("Grpc-Status"), 10, 8)
	if err != nil || x.Cluster == nil || !x.Cluster.Exists() || !strings.Contains(c.method, "/") {
		return
	}
	service, method, _ := strings.Cut(b.methods.Value(c.method), "/")
	outcome := "failure"
	if code == 0 {
		outcome = "success"
	}
	for _, name := range []string{"total", outcome, strconv.FormatUint(code, 10)} {
		b.clusters.Count(x.Cluster, name, service, method)
	}
}
