package compressor

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
)

const message = "envoy.extensions.filters.http.compressor.v3."

var fields = &config.Fields{Include: []*config.Fields{match.Fields}, Rules: []config.Rule{
	{Message: message + "Compressor", Works: `content_length content_type disable_on_etag_header remove_accept_encoding_header runtime_enabled
	compressor_library request_direction_config response_direction_config choose_first`},
	{Message: message + "Compressor.CommonDirectionConfig", Works: "enabled min_content_length content_type content_type_matcher"},
	{Message: message + "Compressor.RequestDirectionConfig", Works: "common_config"},
	{
		Message: message + "Compressor.ResponseDirectionConfig",
		Works:   "common_config disable_on_etag_header weaken_etag_on_compress remove_accept_encoding_header uncompressible_response_codes",
	},
	{Message: message + "CompressorPerRoute", Works: "disabled overrides"},
	{Message: message + "CompressorOverrides", Works: "response_direction_config compressor_library"},
	{Message: message + "ResponseDirectionOverrides", Works: "remove_accept_encoding_header"},
	{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
	{
		Message: "envoy.extensions.compression.gzip.compressor.v3.Gzip",
		Works:   "compression_level window_bits", Ignored: "memory_level compression_strategy chunk_size",
	},
	{
		Message: "envoy.extensions.compression.brotli.compressor.v3.Brotli",
		Works:   "quality window_bits", Ignored: "encoder_mode input_block_bits chunk_size disable_literal_context_modeling",
	},
	{Message: "envoy.extensions.compression.zstd.compressor.v3.Zstd", Works: "compression_level enable_checksum dictionary", Ignored: "strategy chunk_size"},
}}

var defaultTypes = strings.Fields(`text/html text/plain text/css text/xml text/javascript text/x-javascript text/ecmascript text/js
	text/jscript text/x-js application/javascript application/x-javascript application/ecmascript application/x-json application/xml
	application/json application/xhtml+xml application/grpc-web application/grpc-web+proto application/grpc-web+json
	application/grpc-web+thrift application/grpc-web-text application/grpc-web-text+proto application/grpc-web-text+thrift image/svg+xml`)

const defaultMinLength = 30

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(compressorv3.Compressor)), Fields: fields, Build: build}
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(compressorv3.Compressor)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	c := &compressor{library: newLibrary(cfg.GetCompressorLibrary(), r.At("compressor_library")), first: cfg.GetChooseFirst()}
	prefix := "compressor." + cfg.GetCompressorLibrary().GetName() + "." + c.library.name + "."
	counter := func(name string) *atomic.Uint64 { return ctx.Counter("http", ctx.StatPrefix, prefix+name) }
	for outcome, name := range outcomeNames {
		c.outcomes[outcome] = counter(name)
	}
	c.keptForETag = counter("not_compressed_etag")
	if request := cfg.GetRequestDirectionConfig(); request != nil {
		c.requests = newDirection(request.GetCommonConfig(), r.At("request_direction_config.common_config"), counter, "request.")
	}
	response, infix := cfg.GetResponseDirectionConfig(), "response."
	if response == nil {
		response, infix = deprecatedResponseConfig(cfg), ""
	}
	c.responses = newDirection(response.GetCommonConfig(), r.At("response_direction_config.common_config"), counter, infix)
	c.removeAccept, c.plainStatuses = response.GetRemoveAcceptEncodingHeader(), response.GetUncompressibleResponseCodes()
	c.weakenETag = response.GetWeakenEtagOnCompress()
	c.spareETag = response.GetDisableOnEtagHeader() && !c.weakenETag
	return &filter.Filter{Hooks: c.hooks(), PerRoute: c.perRoute}
}

func deprecatedResponseConfig(cfg *compressorv3.Compressor) *compressorv3.Compressor_ResponseDirectionConfig {
	return &compressorv3.Compressor_ResponseDirectionConfig{
		CommonConfig: &compressorv3.Compressor_CommonDirectionConfig{
			Enabled: cfg.GetRuntimeEnabled(), MinContentLength: cfg.GetContentLength(), ContentType: cfg.GetContentType(),
		},
		DisableOnEtagHeader: cfg.GetDisableOnEtagHeader(), RemoveAcceptEncodingHeader: cfg.GetRemoveAcceptEncodingHeader(),
	}
}

// perRoute switches the compression of responses on or off. That of requests stays as it is.
func (c *compressor) perRoute(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(compressorv3.CompressorPerRoute)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	routed, responses := *c, *c.responses
	routed.responses = &responses
	response := cfg.GetOverrides().GetResponseDirectionConfig()
	if cfg.GetDisabled() || response != nil {
		responses.enabled = func() bool { return response != nil }
	}
	routed.removeAccept = config.Or(response.GetRemoveAcceptEncodingHeader(), c.removeAccept)
	if ext := cfg.GetOverrides().GetCompressorLibrary(); ext != nil {
		routed.library = newLibrary(ext, r.At("overrides.compressor_library"))
	}
	return &filter.Filter{Hooks: routed.hooks()}
}

// direction says which requests, or which responses, are worth compressing.
type direction struct {
	enabled   func() bool
	minLength int64
	types     []string
	matchers  []match.String // in place of types

	done, passed, tooSmall *atomic.Uint64
	bytes                  byteCounts
}

type byteCounts struct{ uncompressed, compressed *atomic.Uint64 }

func newDirection(cfg *compressorv3.Compressor_CommonDirectionConfig, r config.Report, counter func(string) *atomic.Uint64, infix string) *direction {
	d := &direction{
		enabled: r.RuntimeFlag(cfg.GetEnabled()).Load, minLength: cmp.Or(int64(cfg.GetMinContentLength().GetValue()), defaultMinLength),
		done: counter(infix + "compressed"), passed: counter(infix + "not_compressed"), tooSmall: counter(infix + "content_length_too_small"),
		bytes: byteCounts{counter(infix + "total_uncompressed_bytes"), counter(infix + "total_compressed_bytes")},
	}
	d.types = cfg.GetContentType()
	if len(d.types) == 0 {
		d.types = defaultTypes
	}
	for i, m := range cfg.GetContentTypeMatcher() {
		d.matchers = append(d.matchers, match.NewString(m, r.Index("content_type_matcher", i)))
	}
	return d
}

// takesType is true of a message that names no type, as in Envoy.
func (d *direction) takesType(h http.Header) bool {
	kind, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	kind = strings.TrimSpace(kind)
	switch {
	case kind == "":
		return true
	case d.matchers != nil:
		return slices.ContainsFunc(d.matchers, func(m match.String) bool { return m.Match(kind) })
	}
	return slices.ContainsFunc(d.types, func(t string) bool { return strings.EqualFold(t, kind) })
}

// takes judges a message by its head. A part of a representation is left alone, since its range counts the plain bytes.
func (d *direction) takes(h http.Header, length int64) bool {
	if !d.enabled() {
		return false
	}
	if length >= 0 && length < d.minLength {
		d.tooSmall.Add(1)
		return false
	}
	return h["Content-Encoding"] == nil && h["Content-Range"] == nil && h["Upgrade"] == nil && d.takesType(h)
}
