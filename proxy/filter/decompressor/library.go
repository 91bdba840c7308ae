package decompressor

import (
	"io"

	"github.com/andybalholm/brotli"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	brotliv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/brotli/decompressor/v3"
	gzipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/decompressor/v3"
	zstdv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/zstd/decompressor/v3"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/hearth/hearth/config"
)

const (
	defaultRatio  = 100
	maxDictionary = 4 << 20
	maxZstdWindow = 8 << 20 // what RFC 9659 allows in HTTP
)

// library decodes one coding.
type library struct {
	name   string // in statistics
	coding string // in Content-Encoding
	ratio  int64  // the most bytes that one may become
	open   func(io.Reader) (io.Reader, error)
}

func newLibrary(ext *corev3.TypedExtensionConfig, r config.Report) library {
	typed, at := ext.GetTypedConfig(), r.At("typed_config")
	switch kind := config.TypeName(typed); kind {
	case "envoy.extensions.compression.gzip.decompressor.v3.Gzip":
		cfg := new(gzipv3.Gzip)
		at.Unpack(typed, cfg)
		ratio := int64(config.Or(cfg.GetMaxInflateRatio(), defaultRatio))
		return library{"gzip", "gzip", ratio, func(from io.Reader) (io.Reader, error) { return gzip.NewReader(from) }}
	case "envoy.extensions.compression.brotli.decompressor.v3.Brotli":
		at.Unpack(typed, new(brotliv3.Brotli))
		return library{"brotli", "br", defaultRatio, func(from io.Reader) (io.Reader, error) { return brotli.NewReader(from), nil }}
	case "envoy.extensions.compression.zstd.decompressor.v3.Zstd":
		cfg := new(zstdv3.Zstd)
		at.Unpack(typed, cfg)
		return library{"zstd", "zstd", defaultRatio, zstdDecoders(cfg, at)}
	default:
		r.UnsupportedExtension("typed_config", ext.GetName(), kind)
		return library{}
	}
}

// zstdDecoders start no goroutine, so they need no Close.
func zstdDecoders(cfg *zstdv3.Zstd, r config.Report) func(io.Reader) (io.Reader, error) {
	options := []zstd.DOption{zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderMaxMemory(maxZstdWindow)}
	for i, source := range cfg.GetDictionaries() {
		if dictionary, ok := r.Index("dictionaries", i).DataSource("", source, maxDictionary); ok {
			options = append(options, zstd.WithDecoderDicts(dictionary))
		}
	}
	if _, err := zstd.NewReader(nil, options...); err != nil {
		r.Fail("dictionaries", err)
	}
	return func(from io.Reader) (io.Reader, error) { return zstd.NewReader(from, options...) }
}
