package tlsconf

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/stats"
)

func TestHandshakesCountUnderOneNameEach(t *testing.T) {
	registry := new(stats.Registry)
	s := Stats{Scope: registry.NewScope(), Prefix: "{owner}.", Owner: "a"}
	for range 20 {
		for _, curve := range []tls.CurveID{tls.CurveP256, tls.CurveP384, tls.CurveP521, tls.X25519, tls.X25519MLKEM768} {
			s.Succeeded(&tls.ConnectionState{Version: tls.VersionTLS12, CipherSuite: tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, CurveID: curve})
		}
	}
	var names []string
	for _, family := range registry.Snapshot() {
		for _, series := range family.Series {
			names = append(names, series.Values[1:]...)
		}
	}
	slices.Sort(names)
	if got, want := strings.Join(names, " "), "ECDHE-RSA-AES128-GCM-SHA256 P-256 P-384 P-521 TLSv1.2 X25519 X25519MLKEM768"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
