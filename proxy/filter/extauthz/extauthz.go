package extauthz

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/filter/internal/tally"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const (
	namespace         = "envoy.filters.http.ext_authz"
	partialBodyHeader = "x-envoy-auth-partial-body"
	failedOpenHeader  = "X-Envoy-Auth-Failure-Mode-Allowed"
)

var (
	tooLarge       = &filter.Reply{Status: http.StatusRequestEntityTooLarge, Body: "Payload Too Large", Details: "request_payload_too_large"}
	invalidVerdict = &filter.Reply{Status: http.StatusInternalServerError, Details: "ext_authz_invalid", Flag: stream.Unauthorized}
)

// Definition returns the HTTP filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(authzv3.ExtAuthz)), Fields: fields, Denies: true, Build: build}
}

// service is one way to ask. The body is nil unless the service is to see it.
type service interface {
	check(a *authz, x *filter.Exchange, body *requestBody) *verdict
}

type requestBody struct {
	data  []byte
	whole bool
}

func (b *requestBody) partial() string { return strconv.FormatBool(!b.whole) }

// settings are those that no route can change.
type settings struct {
	cluster func(string) *upstream.Cluster

	enabled       config.RuntimeChance
	gate          *match.Metadata
	denyAtDisable config.RuntimeFlag

	disclosure
	defaultBody                           *authzv3.BufferSettings
	allowed, disallowed                   names
	rawHeaders                            bool
	routeNamespaces, typedRouteNamespaces []string

	rules                  *mutationRules
	limits                 filter.HeaderLimits
	reroute, ingest        bool
	rerouteHeaders         []string
	maxDeniedBody          int
	failOpen, markFailOpen bool
	errorStatus            int

	responseEdits filter.Slot[[]edit]
	log           *callout.FailureLog
	clusters      *tally.Clusters
	counters      map[string]*atomic.Uint64
}

// authz is the filter at some level of a route table.
type authz struct {
	*settings
	service    service
	body       *authzv3.BufferSettings // nil if the service sees none
	extensions map[string]string
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(authzv3.ExtAuthz)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	callout.CheckVersion(cfg.GetTransportApiVersion(), r)
	group := tally.Group{Scope: ctx.Stats(), Filter: "ext_authz", Label: "envoy_ext_authz_prefix", Prefix: cfg.GetStatPrefix()}
	s := &settings{
		cluster: ctx.Cluster, limits: ctx.HeaderLimits, enabled: r.RuntimeChance(cfg.GetFilterEnabled(), config.Always),
		disclosure: newDisclosure(cfg, ctx.Node()), defaultBody: cfg.GetWithRequestBody(), rawHeaders: cfg.GetEncodeRawHeaders(),
		allowed: newNames(cfg.GetAllowedHeaders(), r.At("allowed_headers")), disallowed: newNames(cfg.GetDisallowedHeaders(), r.At("disallowed_headers")),
		routeNamespaces: cfg.GetRouteMetadataContextNamespaces(), typedRouteNamespaces: cfg.GetRouteTypedMetadataContextNamespaces(),
		rules:   newMutationRules(cfg.GetDecoderHeaderMutationRules(), r.At("decoder_header_mutation_rules")),
		reroute: cfg.GetClearRouteCache(), rerouteHeaders: cfg.GetClearRouteCacheHeaders(),
		ingest: config.Or(cfg.GetEnableDynamicMetadataIngestion(), true), maxDeniedBody: int(cfg.GetMaxDeniedResponseBodyBytes()),
		failOpen: cfg.GetFailureModeAllow(), markFailOpen: cfg.GetFailureModeAllowHeaderAdd(), errorStatus: http.StatusForbidden,
		log:      callout.NewFailureLog(ctx.Logger.With("filter", ctx.Name), "an authorization check failed"),
		clusters: group.Clusters(ctx.FilterContext),
		counters: map[string]*atomic.Uint64{},
	}
	for _, name := range []string{
		"ok", "denied", "error", "invalid", "disabled", "failure_mode_allowed", "ignored_dynamic_metadata", "request_header_limits_reached",
	} {
		s.counters[name] = group.Manager(ctx.StatPrefix, name)
	}
	if status := int(cfg.GetStatusOnError().GetCode()); status >= 200 {
		s.errorStatus = status
	}
	if cfg.GetFilterEnabledMetadata() != nil {
		s.gate = new(match.NewMetadata(cfg.GetFilterEnabledMetadata(), r.At("filter_enabled_metadata")))
	}
	if cfg.GetDenyAtDisable() != nil {
		s.denyAtDisable = r.RuntimeFlag(cfg.GetDenyAtDisable())
	}
	if s.allowed != nil && cfg.GetHttpService().GetAuthorizationRequest().GetAllowedHeaders() != nil {
		r.Invalid("allowed_headers", "cannot be set together with http_service.authorization_request.allowed_headers")
	}
	a := &authz{settings: s, service: s.newService(cfg, r), body: s.defaultBody}
	return a.filter()
}

// newService returns nil if cfg names none.
func (s *settings) newService(cfg interface {
	GetGrpcService() *corev3.GrpcService
	GetHttpService() *authzv3.HttpService
}, r config.Report) service {
	switch {
	case cfg.GetGrpcService() != nil:
		return grpcService{callout.NewGRPC(cfg.GetGrpcService(), defaultTimeout, s.cluster, r.At("grpc_service"))}
	case cfg.GetHttpService() != nil:
		return newHTTPService(cfg.GetHttpService(), s.cluster, r.At("http_service"))
	}
	return nil
}

func (a *authz) filter() *filter.Filter {
	return &filter.Filter{Hooks: filter.Hooks{Request: a.request, Response: a.response, Explain: a.explain}, PerRoute: a.perRoute}
}

// perRoute hands down the extensions and the service of every level. The most specific one alone decides the rest.
func (a *authz) perRoute(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(authzv3.ExtAuthzPerRoute)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	if cfg.GetDisabled() {
		return &filter.Filter{PerRoute: a.perRoute}
	}
	own := cfg.GetCheckSettings()
	r = r.At("check_settings")
	below := &authz{
		settings: a.settings, service: cmp.Or(a.newService(own, r), a.service),
		body: cmp.Or(own.GetWithRequestBody(), a.defaultBody), extensions: map[string]string{},
	}
	maps.Copy(below.extensions, a.extensions)
	maps.Copy(below.extensions, own.GetContextExtensions())
	if own.GetDisableRequestBodyBuffering() {
		below.body = nil
		if own.GetWithRequestBody() != nil {
			r.Invalid("with_request_body", "cannot be set together with disable_request_body_buffering")
		}
	}
	return below.filter()
}

func (s *settings) count(x *filter.Exchange, name string) {
	s.counters[name].Add(1)
	s.clusters.Count(x.Cluster, name)
}

func (a *authz) request(x *filter.Exchange) *filter.Reply {
	if !a.enabled.Hit() || a.gate != nil && !a.gate.Match(x.Metadata) {
		a.counters["disabled"].Add(1)
		if a.denyAtDisable.Load() {
			return a.reply(new(verdict), "ext_authz_error")
		}
		return nil
	}
	body, reply := a.readBody(x)
	if reply != nil {
		return reply
	}
	start := time.Now()
	v := &verdict{outcome: invalid, err: errNoService}
	if a.service != nil {
		v = a.service.check(a, x, body)
	}
	if x.Context().Err() != nil { // the client has gone, which says nothing of the service
		return invalidVerdict
	}
	if err := v.check(a.rules); err != nil {
		v = &verdict{outcome: invalid, err: err}
	}
	a.noteMetadata(x, v, time.Since(start))
	return a.enforce(x, v)
}

var (
	errNoService    = errors.New("neither the filter nor the route names a service")
	errHeaderLimits = errors.New("the service's changes take the request past max_headers_count or max_request_headers_kb")
)

func (a *authz) readBody(x *filter.Exchange) (*requestBody, *filter.Reply) {
	req := x.Request
	if a.body == nil || req.Body == http.NoBody || req.Method == http.MethodConnect || req.Header["Upgrade"] != nil && req.ContentLength == 0 {
		return nil, nil
	}
	limit, partial := int64(a.body.GetMaxRequestBytes()), a.body.GetAllowPartialMessage()
	if req.ContentLength > limit && !partial {
		return nil, tooLarge
	}
	data, whole, err := x.BufferBody(limit)
	switch {
	case err != nil:
		return nil, filter.BodyFailure(err)
	case !whole && !partial:
		return nil, tooLarge
	}
	return &requestBody{data, whole}, nil
}

func (a *authz) noteMetadata(x *filter.Exchange, v *verdict, took time.Duration) {
	switch {
	case len(v.metadata.GetFields()) == 0:
	case !a.ingest:
		a.counters["ignored_dynamic_metadata"].Add(1)
	default:
		ingest(&x.Info, namespace, v.metadata)
		if v.outcome == allowed {
			x.SetMetadata(namespace, "ext_authz_duration", structpb.NewNumberValue(float64(took.Milliseconds())))
		}
	}
}

func (a *authz) enforce(x *filter.Exchange, v *verdict) *filter.Reply {
	switch v.outcome {
	case allowed:
		if a.markFailOpen {
			delete(x.Request.Header, failedOpenHeader)
		}
		v.editRequest(x)
		if len(v.request)+len(v.setQuery) > 0 && !fits(x, a.limits) {
			a.log.Note(errHeaderLimits)
			a.count(x, "request_header_limits_reached")
			return invalidVerdict
		}
		a.count(x, "ok")
		if len(v.response) > 0 {
			a.responseEdits.Set(x, v.response)
		}
		if a.reroute && v.affectsRoute(a.rerouteHeaders) {
			x.Reroute()
		}
		return nil
	case denied:
		a.count(x, "denied")
		return a.reply(v, "ext_authz_denied")
	case invalid:
		a.log.Note(v.err)
		a.count(x, "invalid")
		return invalidVerdict
	}
	a.log.Note(v.err)
	a.count(x, "error")
	if !a.failOpen {
		return a.reply(v, "ext_authz_error")
	}
	a.count(x, "failure_mode_allowed")
	if a.markFailOpen {
		x.Request.Header.Set(failedOpenHeader, "true")
	}
	return nil
}

func (s *settings) reply(v *verdict, details string) *filter.Reply {
	reply := &filter.Reply{Status: cmp.Or(v.status, s.errorStatus), Body: v.body, Header: http.Header{}, Details: details, Flag: stream.Unauthorized}
	if s.maxDeniedBody > 0 && len(reply.Body) > s.maxDeniedBody {
		reply.Body = reply.Body[:s.maxDeniedBody]
	}
	for _, e := range v.response {
		e.action = add
		e.apply(reply.Header)
	}
	return reply
}

func (s *settings) response(x *filter.Exchange, resp *http.Response) {
	for _, e := range s.responseEdits.Get(x) {
		e.apply(resp.Header)
	}
}
