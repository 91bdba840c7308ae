package extauthz

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	checkMethod    = "/envoy.service.auth.v3.Authorization/Check"
	defaultTimeout = 200 * time.Millisecond
)

type grpcService struct{ *callout.GRPC }

func (s grpcService) check(a *authz, x *filter.Exchange, body *requestBody) *verdict {
	attributes := a.attributes(&x.Info)
	attributes.Source.Service = telemetry.Text(x.Request.Header.Get("X-Envoy-Downstream-Service-Cluster"))
	attributes.Request = &authv3.AttributeContext_Request{Time: timestamppb.New(x.Start), Http: a.describe(x, body)}
	attributes.ContextExtensions = a.extensions
	if x.Route != nil {
		attributes.RouteMetadataContext = &corev3.Metadata{
			FilterMetadata:      choose(a.routeNamespaces, x.Route.Metadata.GetFilterMetadata()),
			TypedFilterMetadata: choose(a.typedRouteNamespaces, x.Route.Metadata.GetTypedFilterMetadata()),
		}
	}
	return s.ask(x.Context(), &x.Info, attributes)
}

func (a *authz) describe(x *filter.Exchange, body *requestBody) *authv3.AttributeContext_HttpRequest {
	head := x.Head()
	req := &authv3.AttributeContext_HttpRequest{
		Id: telemetry.Text(head.Header.Get("X-Request-Id")), Method: head.Method, Path: telemetry.Text(head.Path),
		Host: telemetry.Text(head.Host), Scheme: head.Scheme, Protocol: x.Protocol, Size: x.Request.ContentLength,
	}
	shown := map[string][]string{":authority": {head.Host}, ":method": {head.Method}, ":path": {head.Path}, ":scheme": {head.Scheme}}
	for name, values := range head.Header {
		if !strings.HasPrefix(name, ":") && len(values) > 0 {
			shown[match.Lower(name)] = values
		}
	}
	maps.DeleteFunc(shown, func(name string, _ []string) bool {
		return name == partialBodyHeader || a.allowed != nil && !a.allowed.has(name) || a.disallowed.has(name)
	})
	if body != nil {
		shown[partialBodyHeader] = []string{body.partial()}
		if a.body.GetPackAsBytes() {
			req.RawBody = body.data
		} else {
			req.Body = telemetry.Text(string(body.data))
		}
	}
	if a.rawHeaders {
		req.HeaderMap = new(corev3.HeaderMap)
		for _, name := range slices.Sorted(maps.Keys(shown)) {
			for _, value := range shown[name] {
				req.HeaderMap.Headers = append(req.HeaderMap.Headers, &corev3.HeaderValue{Key: name, RawValue: []byte(value)})
			}
		}
		return req
	}
	req.Headers = make(map[string]string, len(shown))
	for name, values := range shown {
		separator := ","
		if name == "cookie" {
			separator = "; "
		}
		req.Headers[name] = telemetry.Text(strings.Join(values, separator))
	}
	return req
}

func (s grpcService) ask(ctx context.Context, info *stream.Info, attributes *authv3.AttributeContext) *verdict {
	resp := new(authv3.CheckResponse)
	err := s.Invoke(ctx, s.Request(checkMethod, info), &authv3.CheckRequest{Attributes: attributes}, resp)
	switch {
	case errors.Is(err, callout.ErrUnsendable):
		return &verdict{outcome: invalid, err: err}
	case err != nil:
		return &verdict{outcome: failed, err: err}
	case resp.GetErrorResponse() != nil:
		v := refusal(failed, resp.GetErrorResponse())
		v.err = errors.New("the service answered with error_response")
		return v
	case resp.GetStatus().GetCode() != 0:
		v := refusal(denied, resp.GetDeniedResponse())
		v.status, v.metadata = cmp.Or(v.status, http.StatusForbidden), resp.GetDynamicMetadata()
		return v
	}
	ok := resp.GetOkResponse()
	v := &verdict{
		outcome: allowed, metadata: cmp.Or(ok.GetDynamicMetadata(), resp.GetDynamicMetadata()),
		remove: ok.GetHeadersToRemove(), setQuery: ok.GetQueryParametersToSet(), removeQuery: ok.GetQueryParametersToRemove(),
	}
	for _, option := range ok.GetHeaders() {
		e := newEdit(option)
		if option.GetAppend() == nil && e.action == add { // here the default is to replace
			e.action = replace
		}
		v.request = append(v.request, e)
	}
	for _, option := range ok.GetResponseHeadersToAdd() {
		v.response = append(v.response, newEdit(option))
	}
	return v
}

func refusal(outcome outcome, resp *authv3.DeniedHttpResponse) *verdict {
	v := &verdict{outcome: outcome, status: int(resp.GetStatus().GetCode()), body: resp.GetBody()}
	for _, option := range resp.GetHeaders() {
		v.response = append(v.response, newEdit(option))
	}
	return v
}

func newEdit(option *corev3.HeaderValueOption) edit {
	header := option.GetHeader()
	e := edit{match.Lower(header.GetKey()), []string{cmp.Or(header.GetValue(), string(header.GetRawValue()))}, option.GetAppendAction()}
	switch legacy := option.GetAppend(); {
	case legacy.GetValue():
		e.action = add
	case legacy != nil:
		e.action = replace
	}
	return e
}
