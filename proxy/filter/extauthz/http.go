package extauthz

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/headername"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const (
	maxDeniedBody = 4 << 20
	removeHeader  = "X-Envoy-Auth-Headers-To-Remove"
)

// httpService gets the client's request, less most of its headers. Only status 200 allows it.
type httpService struct {
	client       callout.Client
	prefix, path string
	allowed      names
	additions    stream.Edits

	// These say where the headers of its answer go.
	toSet, toAppend, onDenial, onSuccess, toMetadata names
}

// newHTTPService reads cfg, at which the report stands.
func newHTTPService(cfg *authzv3.HttpService, cluster func(string) *upstream.Cluster, r config.Report) *httpService {
	uri, request, answer := cfg.GetServerUri(), cfg.GetAuthorizationRequest(), cfg.GetAuthorizationResponse()
	in, out := r.At("authorization_request"), r.At("authorization_response")
	s := &httpService{
		client: callout.Client{
			Cluster: cluster(uri.GetCluster()), Timeout: r.Duration("server_uri.timeout", uri.GetTimeout(), defaultTimeout), Limit: maxDeniedBody,
			Retry: route.NewCallRetryPolicy(cfg.GetRetryPolicy(), "", r.At("retry_policy")),
		},
		prefix: cfg.GetPathPrefix(), path: cfg.GetPathOverride(),
		allowed:    newNames(request.GetAllowedHeaders(), in.At("allowed_headers")),
		additions:  callout.NewHeaders(request.GetHeadersToAdd(), in, "headers_to_add"),
		toSet:      newNames(answer.GetAllowedUpstreamHeaders(), out.At("allowed_upstream_headers")),
		toAppend:   newNames(answer.GetAllowedUpstreamHeadersToAppend(), out.At("allowed_upstream_headers_to_append")),
		onDenial:   newNames(answer.GetAllowedClientHeaders(), out.At("allowed_client_headers")),
		onSuccess:  newNames(answer.GetAllowedClientHeadersOnSuccess(), out.At("allowed_client_headers_on_success")),
		toMetadata: newNames(answer.GetDynamicMetadataFromHeaders(), out.At("dynamic_metadata_from_headers")),
	}
	checkPath(s.prefix, r.At("path_prefix"))
	checkPath(s.path, r.At("path_override"))
	if s.prefix != "" && s.path != "" {
		r.Invalid("path_override", "cannot be set together with path_prefix")
	}
	if uri == nil {
		r.Invalid("server_uri", "is required")
	}
	return s
}

func checkPath(path string, r config.Report) {
	if path != "" && (path[0] != '/' || !httpio.ValidTarget(path)) {
		r.Invalid("", "must start with a slash, and have no space")
	}
}

func (s *httpService) check(a *authz, x *filter.Exchange, body *requestBody) *verdict {
	head, h := x.Head(), http.Header{}
	for name, values := range head.Header {
		lower := match.Lower(name)
		wanted := lower == "authorization" || a.allowed.has(lower) || s.allowed.has(lower)
		if !wanted || !headername.Travels(name) || lower == "expect" || lower == partialBodyHeader || a.disallowed.has(lower) {
			continue
		}
		switch {
		case a.rawHeaders:
			h[name] = slices.Clone(values)
		case lower == "cookie":
			h[name] = []string{telemetry.Text(strings.Join(values, "; "))}
		default:
			h[name] = []string{telemetry.Text(strings.Join(values, ","))}
		}
	}
	var data []byte
	if body != nil {
		data = body.data
		h.Set(partialBodyHeader, body.partial())
	}
	req := &http.Request{
		Method: head.Method, URL: &url.URL{Scheme: "http", Host: head.Host}, Host: head.Host, Header: h,
		Proto: x.Request.Proto, ProtoMajor: x.Request.ProtoMajor, ProtoMinor: x.Request.ProtoMinor,
	}
	httpio.SetTarget(req, cmp.Or(s.path, s.prefix+head.Path, "/"))
	s.additions.Apply(h, &x.Info)

	resp, err := s.client.Do(x.Context(), req, data)
	switch {
	case err != nil:
		return &verdict{outcome: failed, err: err}
	case resp.StatusCode >= 500:
		return &verdict{outcome: failed, err: fmt.Errorf("the service answered with status %d", resp.StatusCode)}
	case resp.StatusCode == http.StatusOK && brokeOff(resp):
		return &verdict{outcome: failed, err: fmt.Errorf("the service's answer broke off: %w", resp.Cut)}
	}
	return s.read(resp)
}

// brokeOff reports whether the service did not finish its answer. One that is only longer than the limit is not its failure.
func brokeOff(resp *callout.Response) bool {
	_, long := errors.AsType[*http.MaxBytesError](resp.Cut)
	return resp.Cut != nil && !long
}

func (s *httpService) read(resp *callout.Response) *verdict {
	v := &verdict{outcome: allowed, metadata: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
	if resp.StatusCode != http.StatusOK {
		v.outcome, v.status = denied, resp.StatusCode
		if resp.Cut == nil {
			v.body = string(resp.Data)
		}
	}
	for name, values := range resp.Header {
		lower := match.Lower(name)
		switch {
		case !headername.Travels(name) || len(values) == 0:
			continue
		case name == removeHeader:
			for listed := range strings.SplitSeq(strings.Join(values, ","), ",") {
				v.remove = append(v.remove, strings.TrimSpace(listed))
			}
			continue
		case s.toMetadata.has(lower):
			v.metadata.Fields[lower] = structpb.NewStringValue(telemetry.Text(values[len(values)-1]))
		}
		if v.outcome == denied {
			if s.onDenial == nil && lower != "host" || s.onDenial.has(lower) || lower == "www-authenticate" || lower == "location" {
				v.response = append(v.response, edit{lower, values, add})
			}
			continue
		}
		if s.toSet.has(lower) {
			v.request = append(v.request, edit{lower, values, replace})
		}
		if s.toAppend.has(lower) {
			v.request = append(v.request, edit{lower, values, add})
		}
		if s.onSuccess.has(lower) {
			v.response = append(v.response, edit{lower, values, add})
		}
	}
	return v
}
