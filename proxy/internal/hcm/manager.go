// Package hcm is Envoy's HTTP connection manager and router, on top of net/http.
package hcm

import (
	"cmp"
	"errors"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/setting"
)

const (
	routerType      = "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"
	healthCheckType = "type.googleapis.com/envoy.extensions.filters.http.health_check.v3.HealthCheck"
)

// manager is one configured filter. It keeps no part of the configuration's route table.
type manager struct {
	fc       *lds.FilterContext
	errorLog *log.Logger
	routes   func() (*route.Table, bool)
	chain    *chain.Chain // for requests that match no route
	logs     accesslog.Logs
	stats    counters
	mirrors  mirrors

	protocol protocol
	timeouts timeouts
	target   targetRules
	trust    trust

	serverName      string
	serverRule      hcmv3.HttpConnectionManager_ServerHeaderTransformation
	echoRequestID   bool
	upgrades        map[string]bool
	upstreamScheme  bool // :scheme says whether the upstream connection has TLS, and not the client's
	quiet           bool // suppress_envoy_headers
	respectExpected bool // respect_expected_rq_timeout
}

// timeouts are 0 for no limit.
type timeouts struct {
	connectionIdle, connection, headers, request, streamIdle, stream, linger, drain time.Duration
}

type protocol struct {
	versions                   http.Protocols
	http2                      http.HTTP2Config
	maxHeaderBytes, maxHeaders int
	maxRequests                int // per connection; 0 is no limit
	underscores                corev3.HttpProtocolOptions_HeadersWithUnderscoresAction
	http10, absoluteURL        bool
	trailers                   bool // in HTTP/1.1
	keepIdlePastMaxDuration    bool
	http10Host                 string
	ignoredUpgrades            []func(string) bool
}

type counters struct {
	connections, requests, noRoute, noCluster, redirects, direct, resets *atomic.Uint64
	byClass                                                              [6]*atomic.Uint64 // by a status's first digit
	activeConnections, activeRequests                                    *atomic.Int64
}

// New builds the filter. It returns nil if it rejects the configuration.
func New(fc *lds.FilterContext, typed *anypb.Any, factories map[string]chain.Factory, files *accesslog.Files) lds.Filter {
	r, cfg := fc.Report, new(hcmv3.HttpConnectionManager)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	m := &manager{
		fc:             fc,
		errorLog:       slog.NewLogLogger(fc.Logger.Handler(), slog.LevelDebug),
		logs:           accesslog.New(fc, files, cfg.GetAccessLog()),
		stats:          newCounters(fc, cfg.GetStatPrefix()),
		protocol:       newProtocol(r, cfg),
		timeouts:       newTimeouts(r, cfg),
		target:         newTargetRules(r, cfg),
		trust:          newTrust(r, cfg),
		serverName:     cmp.Or(cfg.GetServerName(), "envoy"),
		serverRule:     cfg.GetServerHeaderTransformation(),
		upstreamScheme: cfg.GetSchemeHeaderTransformation().GetMatchUpstream(),
		echoRequestID:  cfg.GetAlwaysSetRequestIdInResponse(),
	}
	// While a client leaves its socket unread, its streams cannot even be reset. Envoy would time them out, and then
	// the connection.
	if t := m.timeouts; t.streamIdle > 0 && t.connectionIdle > 0 {
		m.protocol.http2.WriteByteTimeout = t.streamIdle + t.connectionIdle
	}
	if !httpguts.ValidHeaderFieldValue(m.serverName + m.trust.via) {
		r.Fail("", errors.New("server_name or via has a control character"))
	}
	for i, upgrade := range cfg.GetUpgradeConfigs() {
		m.upgrades = route.AddUpgrade(r.Index("upgrade_configs", i), m.upgrades, upgrade)
	}
	m.mirrors.open(fc)
	m.buildChain(cfg.GetHttpFilters(), factories)
	m.findRoutes(cfg)
	return m.serveConn
}

func (m *manager) buildChain(filters []*hcmv3.HttpFilter, given map[string]chain.Factory) {
	r, last := m.fc.Report, len(filters)-1
	if last < 0 || !isRouter(filters[last]) || filters[last].GetDisabled() {
		r.Fail("http_filters", errors.New("the last filter must be the router"))
	} else {
		router := new(routerv3.Router)
		r.Index("http_filters", last).At("typed_config").Unpack(filters[last].GetTypedConfig(), router)
		m.quiet, m.respectExpected = router.GetSuppressEnvoyHeaders(), router.GetRespectExpectedRqTimeout()
		filters = filters[:last]
	}
	factories := map[string]chain.Factory{
		healthCheckType: newHealthCheck,
		routerType: func(*lds.FilterContext, *anypb.Any) (chain.Filter, error) {
			return chain.Filter{}, errors.New("the router must be the last filter")
		},
	}
	maps.Copy(factories, given)
	m.chain = chain.New(m.fc, filters, factories, http.HandlerFunc(routeAfterMiddleware))
}

func isRouter(f *hcmv3.HttpFilter) bool {
	typeURL := config.TypeURL(f.GetTypedConfig())
	return typeURL == routerType || typeURL == "" && f.GetName() == "envoy.filters.http.router"
}

func (m *manager) findRoutes(cfg *hcmv3.HttpConnectionManager) {
	env := route.Env{Cluster: m.fc.Cluster, Chain: m.chain}
	rds := cfg.GetRds()
	if rds == nil {
		table := route.Compile(m.fc.Report.At("route_config"), env, cfg.GetRouteConfig())
		m.routes = func() (*route.Table, bool) { return table, true }
		return
	}
	source := lds.RouteSource{Name: rds.GetRouteConfigName(), Source: rds.GetConfigSource(), StatPrefix: cfg.GetStatPrefix()}
	m.routes = lds.WatchRoutes(m.fc, source, func(r lds.Report, table *routev3.RouteConfiguration) (*route.Table, error) {
		r.Check(table)
		return route.Compile(r, env, table), nil
	}).Load
}

func newCounters(fc *lds.FilterContext, prefix string) counters {
	counter := func(name string) *atomic.Uint64 { return fc.Counter("http", prefix, name) }
	c := counters{
		connections: counter("downstream_cx_total"), requests: counter("downstream_rq_total"),
		noRoute: counter("no_route"), noCluster: counter("no_cluster"), resets: counter("downstream_rq_tx_reset"),
		redirects: counter("rq_redirect"), direct: counter("rq_direct_response"),
		activeConnections: fc.Gauge("http", prefix, "downstream_cx_active"),
		activeRequests:    fc.Gauge("http", prefix, "downstream_rq_active"),
	}
	for class := 1; class < len(c.byClass); class++ {
		c.byClass[class] = counter("downstream_rq_" + strconv.Itoa(class) + "xx")
	}
	return c
}

func newTimeouts(r lds.Report, cfg *hcmv3.HttpConnectionManager) timeouts {
	common, inCommon := cfg.GetCommonHttpProtocolOptions(), r.At("common_http_protocol_options")
	return timeouts{
		connectionIdle: setting.Duration(inCommon, "idle_timeout", common.GetIdleTimeout(), time.Hour),
		connection:     setting.Duration(inCommon, "max_connection_duration", common.GetMaxConnectionDuration(), 0),
		stream:         setting.Duration(inCommon, "max_stream_duration", common.GetMaxStreamDuration(), 0),
		headers:        setting.Duration(r, "request_headers_timeout", cfg.GetRequestHeadersTimeout(), 0),
		request:        setting.Duration(r, "request_timeout", cfg.GetRequestTimeout(), 0),
		streamIdle:     setting.Duration(r, "stream_idle_timeout", cfg.GetStreamIdleTimeout(), 5*time.Minute),
		drain:          cmp.Or(setting.Duration(r, "drain_timeout", cfg.GetDrainTimeout(), 0), 5*time.Second),
		linger:         setting.Duration(r, "delayed_close_timeout", cfg.GetDelayedCloseTimeout(), time.Second),
	}
}

func newProtocol(r lds.Report, cfg *hcmv3.HttpConnectionManager) protocol {
	common, h1, h2 := cfg.GetCommonHttpProtocolOptions(), cfg.GetHttpProtocolOptions(), cfg.GetHttp2ProtocolOptions()
	const maxWindow = 4<<20 - 1 // net/http's limit
	keepalive, inKeepalive := h2.GetConnectionKeepalive(), r.At("http2_protocol_options.connection_keepalive")
	p := protocol{
		http2: http.HTTP2Config{
			MaxConcurrentStreams:          setting.Count(h2.GetMaxConcurrentStreams(), 1024),
			MaxReceiveBufferPerStream:     min(setting.Count(h2.GetInitialStreamWindowSize(), 1<<20), maxWindow),
			MaxReceiveBufferPerConnection: min(setting.Count(h2.GetInitialConnectionWindowSize(), maxWindow), maxWindow),
			MaxDecoderHeaderTableSize:     setting.Count(h2.GetHpackTableSize(), 0),
			SendPingTimeout:               setting.Duration(inKeepalive, "interval", keepalive.GetInterval(), 0),
			PingTimeout:                   setting.Duration(inKeepalive, "timeout", keepalive.GetTimeout(), 0),
		},
		maxHeaderBytes:          setting.Count(cfg.GetMaxRequestHeadersKb(), 60) << 10,
		maxHeaders:              setting.Count(common.GetMaxHeadersCount(), 100),
		maxRequests:             setting.Count(common.GetMaxRequestsPerConnection(), 0),
		underscores:             common.GetHeadersWithUnderscoresAction(),
		http10:                  h1.GetAcceptHttp_10(),
		http10Host:              h1.GetDefaultHostForHttp_10(),
		absoluteURL:             setting.Bool(h1.GetAllowAbsoluteUrl(), true),
		trailers:                h1.GetEnableTrailers(),
		keepIdlePastMaxDuration: cfg.GetHttp1SafeMaxConnectionDuration(),
	}
	for i, ignored := range h1.GetIgnoreHttp_11Upgrade() {
		p.ignoredUpgrades = append(p.ignoredUpgrades, matcher.String(r.Index("http_protocol_options.ignore_http_11_upgrade", i), ignored))
	}
	if common.GetMaxResponseHeadersKb() != nil {
		r.Ignore("common_http_protocol_options.max_response_headers_kb", "max_response_headers_kb applies only to clusters")
	}
	codec := cfg.GetCodecType()
	if codec == hcmv3.HttpConnectionManager_HTTP3 {
		r.Unsupported("codec_type", "HTTP/3")
	}
	// The listener has dealt with TLS, so to net/http all HTTP/2 is unencrypted, and known by its preface.
	p.versions.SetHTTP1(codec != hcmv3.HttpConnectionManager_HTTP2)
	p.versions.SetUnencryptedHTTP2(codec != hcmv3.HttpConnectionManager_HTTP1)
	return p
}
