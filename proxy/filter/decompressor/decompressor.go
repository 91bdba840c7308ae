// Package decompressor is Envoy's decompressor filter, with gzip, Brotli and Zstandard.
package decompressor

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	decompressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/decompressor/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

const message = "envoy.extensions.filters.http.decompressor.v3.Decompressor"

var fields = &config.Fields{Rules: []config.Rule{
	{Message: message, Works: "decompressor_library request_direction_config response_direction_config"},
	{Message: message + ".CommonDirectionConfig", Works: "enabled ignore_no_transform_header"},
	{Message: message + ".RequestDirectionConfig", Works: "common_config advertise_accept_encoding"},
	{Message: message + ".ResponseDirectionConfig", Works: "common_config"},
	{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
	{Message: "envoy.extensions.compression.gzip.decompressor.v3.Gzip", Works: "max_inflate_ratio", Ignored: "window_bits chunk_size"},
	{Message: "envoy.extensions.compression.brotli.decompressor.v3.Brotli", Ignored: "disable_ring_buffer_reallocation chunk_size"},
	{Message: "envoy.extensions.compression.zstd.decompressor.v3.Zstd", Works: "dictionaries", Ignored: "chunk_size"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(decompressorv3.Decompressor)), Fields: fields, Build: build}
}

type decompressor struct {
	library
	trailerPrefix       string
	advertise           bool
	requests, responses direction
}

type direction struct {
	enabled                                config.RuntimeFlag
	despiteNoTransform                     bool
	done, passed, compressed, uncompressed *atomic.Uint64
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(decompressorv3.Decompressor)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	name := cfg.GetDecompressorLibrary().GetName()
	d := &decompressor{
		library: newLibrary(cfg.GetDecompressorLibrary(), r.At("decompressor_library")), trailerPrefix: "x-envoy-decompressor-" + name,
		advertise: config.Or(cfg.GetRequestDirectionConfig().GetAdvertiseAcceptEncoding(), true),
	}
	newDirection := func(cfg *decompressorv3.Decompressor_CommonDirectionConfig, infix string) direction {
		counter := func(stat string) *atomic.Uint64 {
			return ctx.Counter("http", ctx.StatPrefix, strings.Join([]string{"decompressor", name, d.name, infix, stat}, "."))
		}
		return direction{
			r.RuntimeFlag(cfg.GetEnabled()), cfg.GetIgnoreNoTransformHeader(),
			counter("decompressed"), counter("not_decompressed"), counter("total_compressed_bytes"), counter("total_uncompressed_bytes"),
		}
	}
	d.requests = newDirection(cfg.GetRequestDirectionConfig().GetCommonConfig(), "request")
	d.responses = newDirection(cfg.GetResponseDirectionConfig().GetCommonConfig(), "response")
	return &filter.Filter{Hooks: filter.Hooks{Request: d.request, Response: d.response, Explain: d.explain}}
}

func (d *decompressor) explain(x *filter.Exchange) filter.Verdict {
	return filter.Verdict{Text: "only decompresses bodies", Reply: d.request(x)} // without a body it counts nothing
}

func (d *decompressor) request(x *filter.Exchange) *filter.Reply {
	req := x.Request
	if accepted := req.Header["Accept-Encoding"]; d.advertise && d.responses.enabled.Load() && !httpguts.HeaderValuesContainsToken(accepted, d.coding) {
		req.Header.Set("Accept-Encoding", strings.Join(append(accepted[:len(accepted):len(accepted)], d.coding), ","))
	}
	if req.Body != http.NoBody && d.strip(&d.requests, req.Header) {
		if req.Trailer == nil {
			req.Trailer = http.Header{}
		}
		req.Body, req.ContentLength = d.inflate(&d.requests, req.Body, &req.Trailer), -1
	}
	return nil
}

func (d *decompressor) response(_ *filter.Exchange, resp *http.Response) {
	if resp.Body != http.NoBody && d.strip(&d.responses, resp.Header) {
		resp.Body, resp.ContentLength = d.inflate(&d.responses, resp.Body, &resp.Trailer), -1
	}
}

// strip takes the library's coding off a head, if it was the last to be applied, and reports whether it did.
func (d *decompressor) strip(dir *direction, h http.Header) bool {
	codings := strings.Join(h["Content-Encoding"], ",")
	comma := strings.LastIndexByte(codings, ',')
	if !dir.enabled.Load() || !strings.EqualFold(strings.TrimSpace(codings[comma+1:]), d.coding) || h["Content-Range"] != nil ||
		!dir.despiteNoTransform && httpguts.HeaderValuesContainsToken(h["Cache-Control"], "no-transform") {
		dir.passed.Add(1)
		return false
	}
	dir.done.Add(1)
	h.Del("Content-Length")
	h.Del("Content-Encoding")
	if comma >= 0 {
		h.Set("Content-Encoding", strings.TrimSpace(codings[:comma]))
	}
	return true
}

func (d *decompressor) inflate(dir *direction, from io.ReadCloser, trailer *http.Header) io.ReadCloser {
	return &inflated{library: &d.library, source: source{from: from, total: dir.compressed}, total: dir.uncompressed, ended: func(in, out int64) {
		if *trailer == nil {
			*trailer = http.Header{}
		}
		trailer.Set(d.trailerPrefix+"-compressed-bytes", strconv.FormatInt(in, 10))
		trailer.Set(d.trailerPrefix+"-uncompressed-bytes", strconv.FormatInt(out, 10))
	}}
}
