package tlsconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/test/testcert"
)

func meshSocket(t testing.TB, i int) *corev3.TransportSocket {
	return socket(t, upstreamTLSType, fmt.Sprintf(`sni: "outbound_.8080_._.service-%d.shop.svc.cluster.local" common_tls_context {%s}`,
		i, meshContext(fmt.Sprint("spiffe://cluster.local/ns/shop/sa/service-", i))))
}

func heap() int {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestMeshSocketsAreSmall(t *testing.T) {
	var b Builder
	sockets := make([]*Upstream, 1000)
	first := accepted(t, b.Upstream, meshSocket(t, -1))
	before := heap()
	for i := range sockets {
		sockets[i] = accepted(t, b.Upstream, meshSocket(t, i))
	}
	each := (heap() - before) / len(sockets)
	if t.Logf("%d bytes each", each); each > 400 || sockets[7].client != first.client {
		t.Error("too large, or nothing is shared")
	}
	if sockets[7].Secrets()[0] == first.Secrets()[0] || sockets[7].sni == first.sni {
		t.Error("too much is shared")
	}
}

func TestSharingHidesNoFinding(t *testing.T) {
	var b Builder
	file := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, []byte(testcert.NewCA().PEM), 0o600); err != nil {
		t.Fatal(err)
	}
	ts := socket(t, upstreamTLSType, fmt.Sprintf(`common_tls_context {alpn_protocols: "istio-peer-exchange" validation_context {trusted_ca {filename: %q}}}`, file))
	first, r := accepted(t, b.Upstream, ts), config.NewReport(Fields)
	if b.Upstream(ts, r).client != first.client || len(r.Ignored()) != 1 || r.Ignored()[0].Path != "typed_config.common_tls_context.alpn_protocols" {
		t.Errorf("not shared, or the notes are %v", r.Ignored())
	}
	os.Remove(file)
	if b.Upstream(ts, r); !errors.Is(r.Err(), fs.ErrNotExist) {
		t.Errorf("a file that has gone gave %v", r.Err())
	}
	runtime.KeepAlive(first)
}

func TestBuilderForgetsWhatIsUnused(t *testing.T) {
	var b Builder
	for i := range 200 {
		accepted(t, b.Upstream, socket(t, upstreamTLSType, fmt.Sprintf(`common_tls_context {alpn_protocols: "p%d"}`, i)))
		if i%10 == 0 {
			runtime.GC()
		}
	}
	if len(b.clients) > 60 {
		t.Errorf("%d contexts are kept", len(b.clients))
	}
}

// FuzzSplit checks that the two parts together mean what proto.Unmarshal makes of the whole.
func FuzzSplit(f *testing.F) {
	mesh := meshSocket(f, 1).GetTypedConfig().GetValue()
	inline := socket(f, upstreamTLSType, `common_tls_context {validation_context {allow_expired_certificate: true
		match_typed_subject_alt_names {san_type: DNS matcher {exact: "a"}}}}`).GetTypedConfig().GetValue()
	for _, seed := range []string{string(mesh), string(inline), string(mesh) + string(inline)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var want, got tlsv3.UpstreamTlsContext
		var sans tlsv3.CertificateValidationContext
		shared, own := split(wire)
		wantErr, err := proto.Unmarshal(wire, &want), errors.Join(proto.Unmarshal(shared, &got), proto.Unmarshal(own.sans, &sans))
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, want %v", err, wantErr)
		}
		if err != nil {
			return
		}
		got.Sni += string(own.sni)
		if common := got.GetCommonTlsContext(); own.sans != nil && own.sansField == inlineField {
			proto.Merge(common.GetValidationContext(), &sans)
		} else if own.sans != nil {
			proto.Merge(common.GetCombinedValidationContext().GetDefaultValidationContext(), &sans)
		}
		if !proto.Equal(&got, &want) {
			t.Errorf("got %v, want %v", &got, &want)
		}
	})
}

func BenchmarkMeshSocket(b *testing.B) {
	ts := meshSocket(b, 1)
	for name, builder := range map[string]*Builder{"shared": new(Builder), "alone": nil} {
		b.Run(name, func(b *testing.B) {
			defer runtime.KeepAlive(accepted(b, builder.Upstream, ts))
			b.ReportAllocs()
			for b.Loop() {
				builder.Upstream(ts, config.NewReport(Fields))
			}
		})
	}
}
