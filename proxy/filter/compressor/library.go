package compressor

import (
	"bytes"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	brotliv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/brotli/compressor/v3"
	gzipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/compressor/v3"
	zstdv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/zstd/compressor/v3"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/transform"
)

const (
	maxDictionary = 4 << 20
	zstdWindow    = 1 << 20
)

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// library makes encoders of one kind, and keeps those that have finished.
type library struct {
	name   string // in statistics
	coding string // in Content-Encoding
	open   func() (encoder, error)
	idle   sync.Pool
}

func newLibrary(ext *corev3.TypedExtensionConfig, r config.Report) *library {
	typed, at := ext.GetTypedConfig(), r.At("typed_config")
	l := new(library)
	switch kind := config.TypeName(typed); kind {
	case "envoy.extensions.compression.gzip.compressor.v3.Gzip":
		cfg := new(gzipv3.Gzip)
		at.Unpack(typed, cfg)
		level := int(cfg.GetCompressionLevel())
		if cfg.GetCompressionLevel() == gzipv3.Gzip_DEFAULT_COMPRESSION {
			level = gzip.DefaultCompression
		}
		l.name, l.coding, l.open = "gzip", "gzip", func() (encoder, error) { return gzip.NewWriterLevel(nil, level) }
		if window := 1 << config.Count(cfg.GetWindowBits(), 15); window < gzip.MaxCustomWindowSize { // the peer may keep no more
			l.open = func() (encoder, error) { return gzip.NewWriterWindow(nil, window) }
			if level != gzip.DefaultCompression {
				at.Ignore("compression_level", "a gzip window below 15 bits has one level")
			}
		}
	case "envoy.extensions.compression.brotli.compressor.v3.Brotli":
		cfg := new(brotliv3.Brotli)
		at.Unpack(typed, cfg)
		options := brotli.WriterOptions{Quality: config.Count(cfg.GetQuality(), 3), LGWin: config.Count(cfg.GetWindowBits(), 18)}
		l.name, l.coding, l.open = "brotli", "br", func() (encoder, error) { return brotli.NewWriterOptions(nil, options), nil }
	case "envoy.extensions.compression.zstd.compressor.v3.Zstd":
		cfg := new(zstdv3.Zstd)
		at.Unpack(typed, cfg)
		l.name, l.coding, l.open = "zstd", "zstd", zstdEncoders(cfg, at)
	default:
		r.UnsupportedExtension("typed_config", ext.GetName(), kind)
	}
	return l
}

func zstdEncoders(cfg *zstdv3.Zstd, r config.Report) func() (encoder, error) {
	options := []zstd.EOption{
		zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(config.Count(cfg.GetCompressionLevel(), 3))), zstd.WithEncoderCRC(cfg.GetEnableChecksum()),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true), zstd.WithZeroFrames(true),
	}
	if source := cfg.GetDictionary(); source != nil {
		if dictionary, ok := r.DataSource("dictionary", source, maxDictionary); ok {
			options = append(options, zstd.WithEncoderDict(dictionary))
		}
	}
	if _, err := zstd.NewWriter(nil, options...); err != nil {
		r.Fail("dictionary", err)
	}
	return func() (encoder, error) { return zstd.NewWriter(nil, options...) }
}

// compress flushes after each piece, so that a stream's client is not kept waiting. It takes an encoder only once there
// is something to write.
func (l *library) compress(from io.ReadCloser, count *byteCounts) io.ReadCloser {
	var e encoder
	return transform.Body(from, func(out *bytes.Buffer, piece []byte, last bool) (err error) {
		if len(piece) == 0 && !last {
			return nil
		}
		if e == nil {
			e, err = l.encoder()
			if err != nil {
				return err
			}
			e.Reset(out)
		}
		count.uncompressed.Add(uint64(len(piece)))
		defer func() { count.compressed.Add(uint64(out.Len())) }()
		if _, err := e.Write(piece); err != nil {
			return err
		}
		if !last {
			return e.Flush()
		}
		err = e.Close()
		e.Reset(io.Discard)
		l.idle.Put(e)
		return err
	})
}

func (l *library) encoder() (encoder, error) {
	if e, ok := l.idle.Get().(encoder); ok {
		return e, nil
	}
	return l.open()
}
