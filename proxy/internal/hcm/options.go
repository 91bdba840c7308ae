package hcm

import (
	"cmp"
	"math/rand/v2"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/router"
)

type protocol struct {
	codec           hcmv3.HttpConnectionManager_CodecType
	http1           http1.Options
	http2           *http2.Options
	http1KeepsConn  bool  // after an invalid request whose framing is sound
	maxRequests     int64 // per connection; 0 is no limit
	underscores     corev3.HttpProtocolOptions_HeadersWithUnderscoresAction
	ignoredUpgrades []match.String
	proxyContinue   bool

	http1OutlastsDuration bool // an idle connection stays for one more request
}

func newProtocol(r config.Report, cfg *hcmv3.HttpConnectionManager) protocol {
	common, h1, h2 := cfg.GetCommonHttpProtocolOptions(), cfg.GetHttpProtocolOptions(), cfg.GetHttp2ProtocolOptions()
	streamErrors := cfg.GetStreamErrorOnInvalidHttpMessage()
	p := protocol{
		codec:          cfg.GetCodecType(),
		http1:          http1.ReadOptions(r.At("http_protocol_options"), h1),
		http2:          http2.ReadOptions(r.At("http2_protocol_options"), h2),
		http1KeepsConn: config.Or(h1.GetOverrideStreamErrorOnInvalidHttpMessage(), streamErrors.GetValue()),
		maxRequests:    int64(common.GetMaxRequestsPerConnection().GetValue()),
		underscores:    common.GetHeadersWithUnderscoresAction(),
		proxyContinue:  cfg.GetProxy_100Continue(),

		http1OutlastsDuration: cfg.GetHttp1SafeMaxConnectionDuration(),
	}
	if streamErrors != nil && h2.GetOverrideStreamErrorOnInvalidHttpMessage() == nil {
		p.http2.StreamErrors = streamErrors.GetValue()
	}
	limits := router.HeaderLimits(cfg)
	p.http1.MaxHeaderBytes, p.http1.MaxHeaders = limits.Bytes, limits.Fields
	p.http2.MaxHeaderBytes, p.http2.MaxHeaders = p.http1.MaxHeaderBytes, p.http1.MaxHeaders
	for i, ignored := range h1.GetIgnoreHttp_11Upgrade() {
		p.ignoredUpgrades = append(p.ignoredUpgrades, match.NewString(ignored, r.Index("http_protocol_options.ignore_http_11_upgrade", i)))
	}
	if common.GetMaxResponseHeadersKb() != nil {
		r.Ignore("common_http_protocol_options.max_response_headers_kb", "max_response_headers_kb applies only to clusters")
	}
	if p.codec == hcmv3.HttpConnectionManager_HTTP3 {
		r.Unsupported("codec_type", "HTTP/3")
	}
	return p
}

// timeouts are 0 for no limit.
type timeouts struct {
	idle, flush, linger time.Duration
	duration, drain     jittered
	head                httpio.HeadTimeouts
}

// jittered is a time that each connection extends at random, by up to a percentage.
type jittered struct {
	least   time.Duration
	percent float64
}

func (j jittered) draw() time.Duration {
	return max(j.least, j.least+time.Duration(float64(j.least)*j.percent/100*rand.Float64())) // the sum may overflow
}

func newTimeouts(r config.Report, cfg *hcmv3.HttpConnectionManager, rt *router.Router) timeouts {
	common, inCommon := cfg.GetCommonHttpProtocolOptions(), r.At("common_http_protocol_options")
	return timeouts{
		head:   rt.HeadTimeouts(r.Duration("request_headers_timeout", cfg.GetRequestHeadersTimeout(), 0)),
		idle:   inCommon.Duration("idle_timeout", common.GetIdleTimeout(), time.Hour),
		flush:  r.Duration("stream_flush_timeout", cfg.GetStreamFlushTimeout(), rt.StreamIdleTimeout()),
		linger: r.Duration("delayed_close_timeout", cfg.GetDelayedCloseTimeout(), time.Second),
		duration: jittered{
			inCommon.Duration("max_connection_duration", common.GetMaxConnectionDuration(), 0), common.GetMaxConnectionDurationJitter().GetValue(),
		},
		drain: jittered{cmp.Or(r.Duration("drain_timeout", cfg.GetDrainTimeout(), 0), 5*time.Second), cfg.GetDrainTimeoutJitter().GetValue()},
	}
}
