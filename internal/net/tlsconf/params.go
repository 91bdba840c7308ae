package tlsconf

import (
	"crypto/tls"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
)

// params is a parsed TlsParameters.
type params struct {
	min, max uint16
	ciphers  []uint16
	curves   []tls.CurveID // nil for Go's defaults
}

var versions = map[tlsv3.TlsParameters_TlsProtocol]uint16{
	tlsv3.TlsParameters_TLSv1_0: tls.VersionTLS10,
	tlsv3.TlsParameters_TLSv1_1: tls.VersionTLS11,
	tlsv3.TlsParameters_TLSv1_2: tls.VersionTLS12,
	tlsv3.TlsParameters_TLSv1_3: tls.VersionTLS13,
}

// defaultCiphers are Envoy's: forward secret and authenticated.
var defaultCiphers = []uint16{
	tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
}

// ciphers has BoringSSL's suites by their OpenSSL names. Zero marks one that Go lacks.
var ciphers = map[string]uint16{
	"ECDHE-ECDSA-AES128-GCM-SHA256": tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-ECDSA-AES256-GCM-SHA384": tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-ECDSA-AES128-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA,
	"ECDHE-ECDSA-AES128-SHA256":     tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
	"ECDHE-ECDSA-AES256-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA,
	"ECDHE-RSA-AES128-GCM-SHA256":   tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-RSA-CHACHA20-POLY1305":   tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-RSA-AES128-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,
	"ECDHE-RSA-AES128-SHA256":       tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
	"ECDHE-RSA-AES256-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA,
	"AES128-GCM-SHA256":             tls.TLS_RSA_WITH_AES_128_GCM_SHA256,
	"AES256-GCM-SHA384":             tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
	"AES128-SHA":                    tls.TLS_RSA_WITH_AES_128_CBC_SHA,
	"AES256-SHA":                    tls.TLS_RSA_WITH_AES_256_CBC_SHA,
	"DES-CBC3-SHA":                  tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA,
	"ECDHE-PSK-AES128-CBC-SHA":      0,
	"ECDHE-PSK-AES256-CBC-SHA":      0,
	"ECDHE-PSK-CHACHA20-POLY1305":   0,
	"PSK-AES128-CBC-SHA":            0,
	"PSK-AES256-CBC-SHA":            0,
}

var curves = map[string]tls.CurveID{
	"X25519":         tls.X25519,
	"X25519MLKEM768": tls.X25519MLKEM768,
	"P-256":          tls.CurveP256,
	"P-384":          tls.CurveP384,
	"P-521":          tls.CurveP521,
	"prime256v1":     tls.CurveP256,
	"secp384r1":      tls.CurveP384,
	"secp521r1":      tls.CurveP521,
}

func newParams(m *tlsv3.TlsParameters, r config.Report) params {
	p := params{min: tls.VersionTLS12, max: tls.VersionTLS13, ciphers: defaultCiphers}
	if v, ok := versions[m.GetTlsMinimumProtocolVersion()]; ok {
		p.min = v
	}
	if v, ok := versions[m.GetTlsMaximumProtocolVersion()]; ok {
		p.max = v
	}
	if p.min > p.max {
		r.Invalid("tls_maximum_protocol_version", "%s is below the minimum, %s", tls.VersionName(p.max), tls.VersionName(p.min))
	}
	if len(m.GetCipherSuites()) > 0 {
		p.ciphers = parseCiphers(m.GetCipherSuites(), r)
	}
	for _, name := range names(m.GetEcdhCurves()) {
		if id, ok := curves[name]; ok {
			p.curves = append(p.curves, id)
		} else {
			r.Unsupported("ecdh_curves", "curve "+name)
		}
	}
	return p
}

// names splits lists in OpenSSL's form, where "[A|B]" is a group of equal preference. Go picks the order itself.
func names(entries []string) []string {
	return strings.FieldsFunc(strings.Join(entries, ":"), func(c rune) bool { return strings.ContainsRune(":[|], ", c) })
}

func parseCiphers(entries []string, r config.Report) (ids []uint16) {
	for _, name := range names(entries) {
		id, known := ciphers[name]
		for _, candidate := range ciphers {
			if !known && candidate != 0 && tls.CipherSuiteName(candidate) == name {
				id, known = candidate, true
			}
		}
		switch {
		case !known:
			r.Unsupported("cipher_suites", "cipher suite "+name)
			return nil
		case id == 0:
			r.Ignore("cipher_suites", "cipher suites with pre-shared keys are left out")
		default:
			ids = append(ids, id)
		}
	}
	if ids == nil {
		r.Unsupported("cipher_suites", "a list without a usable cipher suite")
	}
	return ids
}

func (p params) config() *tls.Config {
	return &tls.Config{MinVersion: p.min, MaxVersion: p.max, CipherSuites: p.ciphers, CurvePreferences: p.curves}
}
