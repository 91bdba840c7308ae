package callout

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const maxReceipt = 64 << 10

// PostFields judges an HttpService.
var PostFields = &config.Fields{Include: []*config.Fields{Fields, stream.Fields}, Rules: []config.Rule{
	{Message: "envoy.config.core.v3.HttpService", Works: "http_uri request_headers_to_add", Ignored: "formatters"},
}}

// Poster sends documents to one URL, on behalf of no request.
type Poster struct {
	client  Client
	url     *url.URL
	headers stream.Edits
}

// NewPoster reads a service, at which the report stands. Its URI may lack the scheme, or be only a path. The timeout holds if
// the service has none.
func NewPoster(cfg *corev3.HttpService, timeout time.Duration, cluster func(string) *upstream.Cluster, r config.Report) *Poster {
	to := cfg.GetHttpUri()
	uri := to.GetUri()
	if !strings.HasPrefix(uri, "/") && !strings.Contains(uri, "://") {
		uri = "http://" + uri
	}
	target, err := url.Parse(uri)
	if err != nil || to.GetCluster() == "" {
		r.Invalid("http_uri", "needs a cluster and a valid URI")
		return nil
	}
	target.Scheme, target.Host, target.Path = cmp.Or(target.Scheme, "http"), cmp.Or(target.Host, to.GetCluster()), cmp.Or(target.Path, "/")
	if !httpio.ValidHost(target.Host) { // as the names of Istio's clusters are not
		target.Host = url.QueryEscape(target.Host)
	}
	return &Poster{
		client: Client{Cluster: cluster(to.GetCluster()), Timeout: cmp.Or(r.Duration("http_uri.timeout", to.GetTimeout(), 0), timeout), Limit: maxReceipt},
		url:    target, headers: stream.NewAdditions(cfg.GetRequestHeadersToAdd(), r, "request_headers_to_add"),
	}
}

// Post returns the body of a response with a status of 2xx.
func (p *Poster) Post(ctx context.Context, contentType string, body []byte) ([]byte, error) {
	h := http.Header{"Content-Type": {contentType}}
	p.headers.Apply(h, NoRequest())
	resp, err := p.client.Do(ctx, &http.Request{Method: http.MethodPost, URL: p.url, Host: p.url.Host, Header: h}, body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("cluster %s answered with HTTP status %d", p.client.Cluster.Name(), resp.StatusCode)
	}
	return resp.Data, nil
}

// NoRequest is what the formats in the headers of a call see if it is on behalf of no request.
func NoRequest() *stream.Info { return &stream.Info{Peer: new(stream.Peer), Start: time.Now()} }
