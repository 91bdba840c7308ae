package pool

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3" // so that files and dumps can name it
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
)

// OptionsField is where a cluster has its typed HTTP options.
const OptionsField = "typed_extension_protocol_options[" + optionsType + "]"

const (
	optionsType = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
	codecType   = "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec"
)

type protocol uint8

const (
	useHTTP1 protocol = iota
	useHTTP2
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

	// Zero turns each of these off.
	idleTimeout    time.Duration
	maxDuration    time.Duration
	streamDuration time.Duration

	http1      http1.Options
	http2      *http2.Options
	hashPolicy []*routev3.RouteAction_HashPolicy
}

func newOptions() *Options {
	return &Options{maxRequests: math.MaxInt32, idleTimeout: time.Hour, http2: http2.ReadOptions(config.NewReport(), nil)}
}

// defaultOptions returns what a nil Options stands for. Nobody changes it.
var defaultOptions = sync.OnceValue(newOptions)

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
	if c.GetMaxRequestsPerConnection().GetValue() > 0 {
		if o == nil {
			o = newOptions()
		}
		if o.maxRequests != math.MaxInt32 {
			r.Invalid("max_requests_per_connection", "is also set in common_http_protocol_options")
		}
		o.maxRequests = config.Count(c.GetMaxRequestsPerConnection(), 0)
	}
	return o
}

func parseDeprecated(c *clusterv3.Cluster, r config.Report) *Options {
	o := newOptions()
	switch {
	case c.GetProtocolSelection() == clusterv3.Cluster_USE_DOWNSTREAM_PROTOCOL:
		o.protocol = asDownstream
	case c.GetHttp2ProtocolOptions() != nil && c.GetHttpProtocolOptions() != nil:
		r.Invalid("protocol_selection", "must be USE_DOWNSTREAM_PROTOCOL when both HTTP/1 and HTTP/2 are configured")
	case c.GetHttp2ProtocolOptions() != nil:
		o.protocol = useHTTP2
	}
	o.readVersions(c, r)
	o.readCommon(c, r)
	return o
}

func parseTyped(m *httpv3.HttpProtocolOptions, r config.Report) *Options {
	o := newOptions()
	o.hashPolicy = m.GetHashPolicy()
	switch {
	case m.GetAutoConfig() != nil:
		o.protocol = negotiated
		o.readVersions(m.GetAutoConfig(), r.At("auto_config"))
	case m.GetUseDownstreamProtocolConfig() != nil:
		o.protocol = asDownstream
		o.readVersions(m.GetUseDownstreamProtocolConfig(), r.At("use_downstream_protocol_config"))
	default:
		if m.GetExplicitHttpConfig().GetHttp2ProtocolOptions() != nil {
			o.protocol = useHTTP2
		}
		o.readVersions(m.GetExplicitHttpConfig(), r.At("explicit_http_config"))
	}
	o.readCommon(m, r)
	for i, f := range m.GetHttpFilters() {
		if config.TypeName(f.GetTypedConfig()) != codecType {
			r.Index("http_filters", i).Skip(f.GetName(), f.GetTypedConfig(), f.GetIsOptional())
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

// readCommon follows readVersions.
func (o *Options) readCommon(m commonFields, r config.Report) {
	names := m.GetUpstreamHttpProtocolOptions()
	o.autoSNI, o.autoSAN = names.GetAutoSni(), names.GetAutoSanValidation()
	o.sniHeader = http.CanonicalHeaderKey(names.GetOverrideAutoSniHeader())

	common := m.GetCommonHttpProtocolOptions()
	if common == nil {
		return
	}
	r = r.At("common_http_protocol_options")
	o.idleTimeout = r.Duration("idle_timeout", common.GetIdleTimeout(), o.idleTimeout)
	o.maxDuration = r.Duration("max_connection_duration", common.GetMaxConnectionDuration(), 0)
	o.streamDuration = r.Duration("max_stream_duration", common.GetMaxStreamDuration(), 0)
	o.maxRequests = cmp.Or(config.Count(common.GetMaxRequestsPerConnection(), 0), o.maxRequests)
	if n := config.Count(common.GetMaxHeadersCount(), 0); n > 0 {
		o.http1.MaxHeaders, o.http2.MaxHeaders = n, n
	}
	if size := config.Count(common.GetMaxResponseHeadersKb(), 0) << 10; size > 0 {
		o.http1.MaxHeaderBytes, o.http2.MaxHeaderBytes = size, size
	}
	if common.GetMaxConnectionDurationJitter() != nil {
		r.Ignore("max_connection_duration_jitter", "max_connection_duration_jitter has no effect on a cluster")
	}
	if common.GetHeadersWithUnderscoresAction() != corev3.HttpProtocolOptions_ALLOW {
		r.Ignore("headers_with_underscores_action", "headers_with_underscores_action has no effect on a cluster")
	}
}

func (o *Options) readVersions(m versionFields, r config.Report) {
	if h1 := m.GetHttpProtocolOptions(); h1.GetAcceptHttp_10() || h1.GetDefaultHostForHttp_10() != "" || h1.GetAllowAbsoluteUrl() != nil {
		r.Ignore("http_protocol_options", "the options for HTTP/1.0 and absolute URLs have no effect on a cluster")
	}
	o.http1 = http1.ReadOptions(r.At("http_protocol_options"), m.GetHttpProtocolOptions())
	o.http2 = http2.ReadOptions(r.At("http2_protocol_options"), m.GetHttp2ProtocolOptions())
}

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
