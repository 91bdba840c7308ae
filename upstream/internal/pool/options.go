package pool

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3" // so that files and dumps can name it
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/config"
)

// OptionsField is where a cluster has its typed HTTP options.
const OptionsField = "typed_extension_protocol_options[" + optionsType + "]"

const (
	optionsType = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
	codecType   = "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec"
)

type protocol uint8

const (
	http1 protocol = iota
	http2
	negotiated   // by ALPN
	asDownstream // that of the request
)

// Options is how a cluster speaks HTTP. Nil stands for the defaults.
type Options struct {
	protocol    protocol
	autoSNI     bool
	autoSAN     bool
	sniHeader   string // canonical; overrides the authority as the source of those two
	maxRequests int    // for one connection
	maxStreams  int    // at a time, for one HTTP/2 connection
	maxHeaders  int    // in a response
	headerBytes int64  // in a response

	// Zero turns each of these off.
	idleTimeout    time.Duration
	maxDuration    time.Duration
	streamDuration time.Duration

	h2         *http.HTTP2Config
	hashPolicy []*routev3.RouteAction_HashPolicy
}

func defaultOptions() *Options {
	return &Options{maxRequests: math.MaxInt32, maxStreams: 1024, maxHeaders: 100, headerBytes: 60 << 10, idleTimeout: time.Hour}
}

// ParseOptions reads a cluster's typed_extension_protocol_options or, without those, its deprecated protocol fields.
// The report stands at the cluster.
func ParseOptions(c *clusterv3.Cluster, r config.Report) *Options {
	var o *Options
	if typed := c.GetTypedExtensionProtocolOptions(); len(typed) > 0 {
		for _, name := range slices.Sorted(maps.Keys(typed)) {
			at := r.At("typed_extension_protocol_options[" + name + "]")
			var m httpv3.HttpProtocolOptions
			if name != optionsType {
				at.Skip(name, typed[name], false)
			} else if at.Unpack(typed[name], &m) {
				o = parseTyped(&m, at)
			}
		}
	}
	switch deprecated := c.GetHttpProtocolOptions() != nil || c.GetHttp2ProtocolOptions() != nil || c.GetProtocolSelection() != 0 ||
		c.GetCommonHttpProtocolOptions() != nil || c.GetUpstreamHttpProtocolOptions() != nil; {
	case deprecated && o != nil:
		r.Ignore("typed_extension_protocol_options", "a cluster's typed HTTP options displace its deprecated ones")
	case deprecated:
		o = parseDeprecated(c, r)
	}
	if n := c.GetMaxRequestsPerConnection().GetValue(); n > 0 {
		if o == nil {
			o = defaultOptions()
		}
		if o.maxRequests != math.MaxInt32 {
			r.Invalid("max_requests_per_connection", "is also set in common_http_protocol_options")
		}
		o.maxRequests = count(n)
	}
	return o
}

func parseDeprecated(c *clusterv3.Cluster, r config.Report) *Options {
	o := defaultOptions()
	switch {
	case c.GetProtocolSelection() == clusterv3.Cluster_USE_DOWNSTREAM_PROTOCOL:
		o.protocol = asDownstream
	case c.GetHttp2ProtocolOptions() != nil && c.GetHttpProtocolOptions() != nil:
		r.Invalid("protocol_selection", "must be USE_DOWNSTREAM_PROTOCOL when both HTTP/1 and HTTP/2 are configured")
	case c.GetHttp2ProtocolOptions() != nil:
		o.protocol = http2
	}
	o.readCommon(c, r)
	o.readVersions(c, r)
	return o
}

func parseTyped(m *httpv3.HttpProtocolOptions, r config.Report) *Options {
	o := defaultOptions()
	o.hashPolicy = m.GetHashPolicy()
	o.readCommon(m, r)
	switch {
	case m.GetAutoConfig() != nil:
		o.protocol = negotiated
		o.readVersions(m.GetAutoConfig(), r.At("auto_config"))
	case m.GetUseDownstreamProtocolConfig() != nil:
		o.protocol = asDownstream
		o.readVersions(m.GetUseDownstreamProtocolConfig(), r.At("use_downstream_protocol_config"))
	default:
		if m.GetExplicitHttpConfig().GetHttp2ProtocolOptions() != nil {
			o.protocol = http2
		}
		o.readVersions(m.GetExplicitHttpConfig(), r.At("explicit_http_config"))
	}
	for i, f := range m.GetHttpFilters() {
		switch at := r.Index("http_filters", i); {
		case config.TypeName(f.GetTypedConfig()) == codecType:
		case f.GetIsOptional():
			at.Ignore("", "optional upstream HTTP filters are skipped")
		default:
			at.Skip(f.GetName(), f.GetTypedConfig(), false)
		}
	}
	return o
}

// The deprecated fields of a cluster have the same names as their typed successors.
type (
	commonFields interface {
		GetCommonHttpProtocolOptions() *corev3.HttpProtocolOptions
		GetUpstreamHttpProtocolOptions() *corev3.UpstreamHttpProtocolOptions
	}
	versionFields interface {
		GetHttpProtocolOptions() *corev3.Http1ProtocolOptions
		GetHttp2ProtocolOptions() *corev3.Http2ProtocolOptions
	}
)

func (o *Options) readCommon(m commonFields, r config.Report) {
	names := m.GetUpstreamHttpProtocolOptions()
	o.autoSNI, o.autoSAN = names.GetAutoSni(), names.GetAutoSanValidation()
	o.sniHeader = http.CanonicalHeaderKey(names.GetOverrideAutoSniHeader())

	common := m.GetCommonHttpProtocolOptions()
	if common == nil {
		return
	}
	r = r.At("common_http_protocol_options")
	duration := func(field string, d *durationpb.Duration, into *time.Duration) {
		if d.AsDuration() < 0 {
			r.Invalid(field, "must not be negative")
		} else if d != nil {
			*into = d.AsDuration()
		}
	}
	duration("idle_timeout", common.GetIdleTimeout(), &o.idleTimeout)
	duration("max_connection_duration", common.GetMaxConnectionDuration(), &o.maxDuration)
	duration("max_stream_duration", common.GetMaxStreamDuration(), &o.streamDuration)
	o.maxRequests = cmp.Or(count(common.GetMaxRequestsPerConnection().GetValue()), o.maxRequests)
	o.maxHeaders = cmp.Or(count(common.GetMaxHeadersCount().GetValue()), o.maxHeaders)
	o.headerBytes = cmp.Or(int64(common.GetMaxResponseHeadersKb().GetValue())<<10, o.headerBytes)
	if common.GetHeadersWithUnderscoresAction() != corev3.HttpProtocolOptions_ALLOW {
		r.Ignore("headers_with_underscores_action", "headers_with_underscores_action has no effect on a cluster")
	}
}

func (o *Options) readVersions(m versionFields, r config.Report) {
	if h1 := m.GetHttpProtocolOptions(); h1.GetAcceptHttp_10() || h1.GetDefaultHostForHttp_10() != "" || h1.GetAllowAbsoluteUrl() != nil {
		r.Ignore("http_protocol_options", "the options for HTTP/1.0 and absolute URLs have no effect on a cluster")
	}
	h2 := m.GetHttp2ProtocolOptions()
	if h2 == nil {
		return
	}
	o.maxStreams = cmp.Or(count(h2.GetMaxConcurrentStreams().GetValue()), o.maxStreams)
	o.h2 = &http.HTTP2Config{
		MaxReceiveBufferPerStream: count(h2.GetInitialStreamWindowSize().GetValue()),
		SendPingTimeout:           h2.GetConnectionKeepalive().GetInterval().AsDuration(),
		PingTimeout:               h2.GetConnectionKeepalive().GetTimeout().AsDuration(),
	}
	if size := h2.GetInitialConnectionWindowSize(); size != nil {
		// Go adds this to the protocol's initial window, and takes anything less than that for unset.
		const initialWindow = 65535
		o.h2.MaxReceiveBufferPerConnection = max(count(size.GetValue())-initialWindow, initialWindow)
	}
	if size := h2.GetHpackTableSize(); size != nil {
		n := max(count(size.GetValue()), 1) // Go takes 0 for unset; no entry fits in 1 byte either
		o.h2.MaxDecoderHeaderTableSize, o.h2.MaxEncoderHeaderTableSize = n, n
	}
}

func count(n uint32) int { return int(min(n, math.MaxInt32)) }

// HashPolicy returns the cluster's own hash policy, which displaces a route's.
func (o *Options) HashPolicy() []*routev3.RouteAction_HashPolicy {
	if o == nil {
		return nil
	}
	return o.hashPolicy
}

// WithAutoNames returns a copy with auto_sni and auto_san_validation set.
func (o *Options) WithAutoNames() *Options {
	named := *cmp.Or(o, defaultOptions())
	named.autoSNI, named.autoSAN = true, true
	return &named
}
