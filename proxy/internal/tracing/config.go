// Package tracing is a connection manager's tracing: it decides which requests are sampled, passes their context on, and
// describes their spans to a [filter.Tracer].
//
// A request that is not sampled has no span. Its IDs are parts of its own headers, or of text that is made for many
// requests at a time, so it allocates nothing of its own.
package tracing

import (
	"log/slog"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

// Fields judges the tracing of connection managers and routes.
var Fields = &config.Fields{
	Include:     []*config.Fields{telemetry.Fields},
	RuntimeKeys: []string{clientKey, randomKey, overallKey},
	Rules: []config.Rule{
		{Message: "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.Tracing",
			Works: `client_sampling random_sampling overall_sampling max_path_tag_length custom_tags spawn_upstream_span operation
			upstream_operation no_context_propagation`,
			Ignored: "verbose", Partly: map[string]string{"provider": "OpenTelemetry and Zipkin; with any other, nothing is traced"}},
		{Message: "envoy.config.trace.v3.Tracing.Http", Works: "name typed_config"},
		{Message: "envoy.config.route.v3.Tracing", Works: "client_sampling random_sampling overall_sampling custom_tags operation upstream_operation"},
		{Message: "envoy.config.route.v3.Decorator", Works: "operation propagate"},
		{Message: "envoy.type.v3.Percent", Works: "value"},
		{Message: "envoy.type.v3.FractionalPercent", Works: "numerator denominator"},
	},
}

// Config is the tracing of one connection manager.
type Config struct {
	settings
	tracer  *filter.Tracer
	runtime *config.Runtime
	node    *corev3.Node
	logger  *slog.Logger
	stats   counters
	maxPath int

	// Children gives each attempt at a host a span of its own.
	Children bool

	outbound, propagates bool
	byRequestID          bool // sampling goes by the request's ID
	packsReason          bool // and that tells the next proxy why the request is sampled
}

// settings are those that a route may have too.
type settings struct {
	client, random, overall      config.Chance
	tags                         telemetry.Tags
	operation, upstreamOperation *stream.Format // may be nil
}

// New returns nil if the manager traces nothing. The report of fc stands at the manager.
func New(fc *lds.FilterContext, manager *hcmv3.HttpConnectionManager, extensions *telemetry.Extensions) *Config {
	cfg, r := manager.GetTracing(), fc.Report.At("tracing")
	if cfg == nil {
		return nil
	}
	var tracer *filter.Tracer
	usable := telemetry.Optional(r.At("provider.typed_config"), "nothing is traced", func(r config.Report) {
		typed := cfg.GetProvider().GetTypedConfig()
		switch def := extensions.Find(config.TypeURL(typed)); {
		case def.Tracer != nil:
			tracer = def.Tracer(extensions.Context(fc, r, def), typed)
		case typed == nil:
			r.Unsupported("", "tracing without a provider of its own")
		default:
			r.Unsupported("", "the tracer "+config.TypeURL(typed))
		}
	})
	if !usable || tracer == nil {
		return nil
	}
	ids, operators := new(uuidv3.UuidRequestIdConfig), extensions.Operators(fc)
	fc.Report.Fork().Unpack(manager.GetRequestIdExtension().GetTypedConfig(), ids) // the router reports on it
	return &Config{
		settings: settings{
			client: percent(cfg.GetClientSampling()), random: percent(cfg.GetRandomSampling()), overall: percent(cfg.GetOverallSampling()),
			tags:              telemetry.NewTags(cfg.GetCustomTags(), operators, r),
			operation:         newName(cfg.GetOperation(), operators, r.At("operation")),
			upstreamOperation: newName(cfg.GetUpstreamOperation(), operators, r.At("upstream_operation")),
		},
		tracer: tracer, runtime: r.Runtime(), node: fc.Node(), logger: fc.Logger, stats: newCounters(fc, manager.GetStatPrefix()),
		maxPath: config.Count(cfg.GetMaxPathTagLength(), 256), Children: cfg.GetSpawnUpstreamSpan().GetValue(),
		outbound: fc.Outbound, propagates: !cfg.GetNoContextPropagation(),
		byRequestID: config.Or(ids.GetUseRequestIdForTraceSampling(), true), packsReason: config.Or(ids.GetPackTraceReason(), true),
	}
}

func percent(p *typev3.Percent) config.Chance {
	if p == nil {
		return config.Always
	}
	return config.Chance(p.GetValue()*float64(config.Always/100) + 0.5)
}

func newName(text string, operators stream.Operators, r config.Report) *stream.Format {
	if text == "" {
		return nil
	}
	return new(stream.NewLogFormat(text, operators, r))
}

// Route is a route's decorator and tracing.
type Route struct {
	decorator  string
	propagates bool      // the decorator
	own        *settings // may be nil
}

// NewRoute returns nil for a route that has neither. The report stands at the route.
func NewRoute(route *routev3.Route, r config.Report) *Route {
	cfg, decorator := route.GetTracing(), route.GetDecorator()
	if cfg == nil && decorator == nil {
		return nil
	}
	name := decorator.GetOperation()
	built := &Route{decorator: name, propagates: name != "" && httpio.ValidValue(name) && config.Or(decorator.GetPropagate(), true)}
	if cfg != nil {
		r = r.At("tracing")
		built.own = &settings{
			client:            config.Fraction(cfg.GetClientSampling(), config.Always),
			random:            config.Fraction(cfg.GetRandomSampling(), config.Always),
			overall:           config.Fraction(cfg.GetOverallSampling(), config.Always),
			tags:              telemetry.NewTags(cfg.GetCustomTags(), nil, r),
			operation:         newName(cfg.GetOperation(), nil, r.At("operation")),
			upstreamOperation: newName(cfg.GetUpstreamOperation(), nil, r.At("upstream_operation")),
		}
	}
	return built
}
