// Package hcm is Envoy's HTTP connection manager on the side of the client, on top of net/http. Package router does the rest.
package hcm

import (
	"cmp"
	"log"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/router"
)

// manager is one configured filter.
type manager struct {
	fc       *lds.FilterContext
	router   *router.Router
	errorLog *log.Logger
	stats    counters
	protocol protocol
	timeouts timeouts
}

// timeouts are 0 for no limit.
type timeouts struct {
	connectionIdle, connection, headers, streamIdle, linger, drain time.Duration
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
	ignoredUpgrades            []match.String
}

type counters struct {
	connections       *atomic.Uint64
	activeConnections *atomic.Int64
}

// New builds the filter. It returns nil if it rejects the configuration.
func New(fc *lds.FilterContext, typed *anypb.Any, opts router.Options) lds.Filter {
	r, cfg := fc.Report, new(hcmv3.HttpConnectionManager)
	if !router.Unpack(r, typed, cfg) {
		return nil
	}
	m := &manager{
		fc:       fc,
		router:   router.New(fc, cfg, opts),
		errorLog: slog.NewLogLogger(fc.Logger.Handler(), slog.LevelDebug),
		protocol: newProtocol(r, cfg),
		timeouts: newTimeouts(r, cfg),
		stats: counters{
			connections:       fc.Counter("http", cfg.GetStatPrefix(), "downstream_cx_total"),
			activeConnections: fc.Gauge("http", cfg.GetStatPrefix(), "downstream_cx_active"),
		},
	}
	m.timeouts.streamIdle = m.router.StreamIdleTimeout()
	// While a client leaves its socket unread, its streams cannot even be reset. Envoy would time them out, and then
	// the connection.
	if t := m.timeouts; t.streamIdle > 0 && t.connectionIdle > 0 {
		m.protocol.http2.WriteByteTimeout = t.streamIdle + t.connectionIdle
	}
	return m.serveConn
}

func newTimeouts(r lds.Report, cfg *hcmv3.HttpConnectionManager) timeouts {
	common, inCommon := cfg.GetCommonHttpProtocolOptions(), r.At("common_http_protocol_options")
	return timeouts{
		connectionIdle: inCommon.Duration("idle_timeout", common.GetIdleTimeout(), time.Hour),
		connection:     inCommon.Duration("max_connection_duration", common.GetMaxConnectionDuration(), 0),
		headers:        r.Duration("request_headers_timeout", cfg.GetRequestHeadersTimeout(), 0),
		drain:          cmp.Or(r.Duration("drain_timeout", cfg.GetDrainTimeout(), 0), 5*time.Second),
		linger:         r.Duration("delayed_close_timeout", cfg.GetDelayedCloseTimeout(), time.Second),
	}
}

func newProtocol(r lds.Report, cfg *hcmv3.HttpConnectionManager) protocol {
	common, h1, h2 := cfg.GetCommonHttpProtocolOptions(), cfg.GetHttpProtocolOptions(), cfg.GetHttp2ProtocolOptions()
	const maxWindow = 4<<20 - 1 // net/http's limit
	keepalive, inKeepalive := h2.GetConnectionKeepalive(), r.At("http2_protocol_options.connection_keepalive")
	p := protocol{
		http2: http.HTTP2Config{
			MaxConcurrentStreams:          config.Count(h2.GetMaxConcurrentStreams(), 1024),
			MaxReceiveBufferPerStream:     min(config.Count(h2.GetInitialStreamWindowSize(), 1<<20), maxWindow),
			MaxReceiveBufferPerConnection: min(config.Count(h2.GetInitialConnectionWindowSize(), maxWindow), maxWindow),
			MaxDecoderHeaderTableSize:     config.Count(h2.GetHpackTableSize(), 0),
			SendPingTimeout:               inKeepalive.Duration("interval", keepalive.GetInterval(), 0),
			PingTimeout:                   inKeepalive.Duration("timeout", keepalive.GetTimeout(), 0),
		},
		maxHeaderBytes:          config.Count(cfg.GetMaxRequestHeadersKb(), 60) << 10,
		maxHeaders:              config.Count(common.GetMaxHeadersCount(), 100),
		maxRequests:             config.Count(common.GetMaxRequestsPerConnection(), 0),
		underscores:             common.GetHeadersWithUnderscoresAction(),
		http10:                  h1.GetAcceptHttp_10(),
		http10Host:              h1.GetDefaultHostForHttp_10(),
		absoluteURL:             config.Or(h1.GetAllowAbsoluteUrl(), true),
		trailers:                h1.GetEnableTrailers(),
		keepIdlePastMaxDuration: cfg.GetHttp1SafeMaxConnectionDuration(),
	}
	for i, ignored := range h1.GetIgnoreHttp_11Upgrade() {
		p.ignoredUpgrades = append(p.ignoredUpgrades, match.NewString(ignored, r.Index("http_protocol_options.ignore_http_11_upgrade", i)))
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
