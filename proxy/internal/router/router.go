package router

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/internal/tracing"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const routerType = "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"

// Options is what all routers of a server share.
type Options struct {
	Filters   map[string]*filter.Definition // by type URL
	Telemetry *telemetry.Extensions
	Handlers  map[string]http.Handler // by the name of the cluster whose place they take
}

// Router is one configured connection manager. It keeps no part of the configuration's route table.
type Router struct {
	fc         *lds.FilterContext
	chain      *chain.Chain // for requests that match no route
	routes     routes
	logs       accesslog.Logs
	logsKeep   bool            // a sink, log filter or operator may refer to a request that is over
	tracing    *tracing.Config // may be nil
	stats      counters
	passed     passedRedirects
	replies    replyMappers
	overloaded *filter.Reply
	mirrors    mirrors
	date       dateCache

	streamIdle, requestLimit, streamLimit time.Duration // 0 is no limit

	target   targetRules
	trust    trust
	upgrades map[string]bool
	handlers map[string]http.Handler

	serverName      string
	serverRule      hcmv3.HttpConnectionManager_ServerHeaderTransformation
	echoRequestID   bool
	upstreamScheme  bool // :scheme says whether the upstream connection has TLS, and not the client's
	hidePeer        bool // from the PROXY protocol headers that hosts get
	quiet           bool // suppress_envoy_headers
	respectExpected bool // respect_expected_rq_timeout
}

// Unpack is [config.Report.Unpack] with [Fields], but for an inline route table. [New] judges that, once it knows the filters.
func Unpack(r config.Report, typed *anypb.Any, cfg *hcmv3.HttpConnectionManager) bool {
	wire, ok := r.Encoding(typed, cfg)
	if !ok || !r.CheckSize(cfg.ProtoReflect().Descriptor(), wire) {
		return false
	}
	if err := proto.Unmarshal(wire, cfg); err != nil {
		r.Invalid("", "not a valid %s: %w", proto.MessageName(cfg), err)
		return false
	}
	routes := cfg.GetRouteSpecifier()
	if cfg.GetRouteConfig() != nil {
		cfg.RouteSpecifier = nil
	}
	r.Check(cfg)
	cfg.RouteSpecifier = routes
	return r.Validate(cfg)
}

// New builds a router from a configuration that [Unpack] has read.
func New(fc *lds.FilterContext, cfg *hcmv3.HttpConnectionManager, opts Options) *Router {
	r, logs := fc.Report, accesslog.Builder{Context: fc, Extensions: opts.Telemetry}
	rt := &Router{
		fc:             fc,
		logs:           logs.Logs(cfg.GetAccessLog()),
		logsKeep:       logs.MayKeep(cfg.GetAccessLog()),
		tracing:        tracing.New(fc, cfg, opts.Telemetry),
		stats:          newCounters(fc, cfg.GetStatPrefix()),
		streamIdle:     r.Duration("stream_idle_timeout", cfg.GetStreamIdleTimeout(), 5*time.Minute),
		requestLimit:   r.Duration("request_timeout", cfg.GetRequestTimeout(), 0),
		streamLimit:    r.Duration("common_http_protocol_options.max_stream_duration", cfg.GetCommonHttpProtocolOptions().GetMaxStreamDuration(), 0),
		target:         newTargetRules(r, cfg),
		trust:          newTrust(fc, cfg),
		replies:        newReplyMappers(r.At("local_reply_config"), cfg.GetLocalReplyConfig(), logs),
		passed:         newPassedRedirects(fc, cfg.GetStatPrefix()),
		overloaded:     overloadReply(cfg.GetAppendLocalOverload()),
		handlers:       opts.Handlers,
		hidePeer:       !config.Or(cfg.GetAddProxyProtocolConnectionState(), true),
		serverName:     cmp.Or(cfg.GetServerName(), "envoy"),
		serverRule:     cfg.GetServerHeaderTransformation(),
		upstreamScheme: cfg.GetSchemeHeaderTransformation().GetMatchUpstream() && cfg.GetSchemeHeaderTransformation().GetSchemeToOverwrite() == "",
		echoRequestID:  cfg.GetAlwaysSetRequestIdInResponse(),
	}
	if !httpio.ValidValue(rt.serverName + rt.trust.via) {
		r.Fail("", errors.New("server_name or via has a control character"))
	}
	for i, upgrade := range cfg.GetUpgradeConfigs() {
		rt.upgrades = route.AddUpgrade(r.Index("upgrade_configs", i), rt.upgrades, upgrade)
	}
	rt.mirrors.open(fc)
	builder := chain.Builder{Context: fc, StatPrefix: cfg.GetStatPrefix(), HeaderLimits: HeaderLimits(cfg), Definitions: opts.Filters}
	rt.chain = builder.New(rt.takeRouter(cfg.GetHttpFilters()))
	for _, fields := range builder.LevelFields {
		fc.Report = fc.Report.With(fields) // a table from RDS is judged by these too
	}
	rt.routes.open(fc, cfg, rt.chain)
	return rt
}

// StreamIdleTimeout is that of a request that has no route yet. 0 is no limit.
func (rt *Router) StreamIdleTimeout() time.Duration { return rt.streamIdle }

// takeRouter reads the last filter, and returns those before it.
func (rt *Router) takeRouter(filters []*hcmv3.HttpFilter) []*hcmv3.HttpFilter {
	r, last := rt.fc.Report, len(filters)-1
	if last >= 0 && discoversRouter(filters[last]) && !filters[last].GetDisabled() {
		r.Index("http_filters", last).Unsupported("config_discovery", "a router that comes by ECDS")
		return filters[:last]
	}
	if last < 0 || !isRouter(filters[last]) || filters[last].GetDisabled() {
		r.Invalid("http_filters", "the last filter must be the router, envoy.filters.http.router")
		return nil
	}
	for i, f := range filters[:last] {
		if isRouter(f) {
			r.Index("http_filters", i).Invalid("", "the router must be the last filter")
			return nil
		}
	}
	cfg := new(routerv3.Router)
	r.Index("http_filters", last).At("typed_config").Unpack(filters[last].GetTypedConfig(), cfg)
	rt.quiet, rt.respectExpected = cfg.GetSuppressEnvoyHeaders(), cfg.GetRespectExpectedRqTimeout()
	if rt.tracing != nil && cfg.GetStartChildSpan() {
		rt.tracing.Children = true
	}
	return filters[:last]
}

func isRouter(f *hcmv3.HttpFilter) bool {
	typeURL := config.TypeURL(f.GetTypedConfig())
	return typeURL == routerType || typeURL == "" && f.GetName() == "envoy.filters.http.router"
}

func discoversRouter(f *hcmv3.HttpFilter) bool {
	source := f.GetConfigDiscovery()
	return source != nil && (isRouter(f) || slices.ContainsFunc(source.GetTypeUrls(), func(url string) bool {
		return config.TypeURL(&anypb.Any{TypeUrl: url}) == routerType
	}))
}

// Conn is what the requests of one client's connection share.
type Conn struct {
	router     *Router
	peer       *stream.Peer
	clientCert string // this hop's element of x-forwarded-client-cert, if it adds one
}

// Open prepares c for a client of rt.
func (c *Conn) Open(rt *Router, peer *stream.Peer) {
	*c = Conn{router: rt, peer: peer, clientCert: rt.trust.describeClient(peer)}
}

// hint is what each of the client's requests starts with.
func (c *Conn) hint() upstream.Hint {
	hint := c.peer.Hint()
	if c.router.hidePeer {
		hint.Downstream = nil
	}
	return hint
}

// HeaderLimits returns those of a connection manager's requests.
func HeaderLimits(cfg *hcmv3.HttpConnectionManager) filter.HeaderLimits {
	return filter.HeaderLimits{
		Fields: config.Count(cfg.GetCommonHttpProtocolOptions().GetMaxHeadersCount(), httpio.DefaultMaxHeaders),
		Bytes:  config.Count(cfg.GetMaxRequestHeadersKb(), httpio.DefaultMaxHeaderBytes>>10) << 10,
	}
}
