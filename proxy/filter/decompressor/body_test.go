package decompressor

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

var encoders = map[string]func(io.Writer) (io.WriteCloser, error){
	"gzip.decompressor.v3.Gzip":     func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
	"brotli.decompressor.v3.Brotli": func(w io.Writer) (io.WriteCloser, error) { return brotli.NewWriter(w), nil },
	"zstd.decompressor.v3.Zstd":     func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) },
}

// decode reads a body to its end, and checks the ratio.
func decode(t *testing.T, l *library, body []byte) ([]byte, error) {
	t.Helper()
	var total atomic.Uint64
	from := source{from: io.NopCloser(bytes.NewReader(body)), total: &total}
	out, err := io.ReadAll(&inflated{library: l, source: from, total: &total, ended: func(int64, int64) {}})
	if len(out) > defaultRatio*len(body) {
		t.Errorf("%s: %d bytes became %d", l.name, len(body), len(out))
	}
	return out, err
}

// FuzzBody takes its data as a body, and also as a text to compress and cut.
func FuzzBody(f *testing.F) {
	for _, cut := range []uint{0, 3, 9, 20, 40} {
		f.Add([]byte("a text that is long enough to be cut"), cut)
	}
	f.Add(make([]byte, 1<<16), uint(12))
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		for kind, encoder := range encoders {
			typed := &anypb.Any{TypeUrl: "type.googleapis.com/envoy.extensions.compression." + kind}
			l := newLibrary(&corev3.TypedExtensionConfig{TypedConfig: typed}, config.NewReport(fields))
			_, _ = decode(t, &l, data)

			var packed bytes.Buffer
			w, err := encoder(&packed)
			if err != nil {
				t.Fatal(err)
			}
			_, err = w.Write(data)
			if err = errors.Join(err, w.Close()); err != nil {
				t.Fatal(err)
			}
			whole := packed.Bytes()
			if out, err := decode(t, &l, whole); !errors.Is(err, excessive) && (err != nil || !bytes.Equal(out, data)) {
				t.Errorf("%s: got %q, %v; want %q", l.name, out, err, data)
			}
			if len(whole) < 2 { // no bytes at all are an empty body
				continue
			}
			short := whole[:1+cut%uint(len(whole)-1)]
			if _, err := decode(t, &l, short); err == nil {
				t.Errorf("%s: %d of %d bytes end cleanly", l.name, len(short), len(whole))
			}
		}
	})
}
