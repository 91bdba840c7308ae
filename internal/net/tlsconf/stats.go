package tlsconf

import (
	"crypto/tls"
	"errors"
	"strings"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/stats"
)

// Stats counts the details of handshakes under Envoy's names. Each statistic is made when it first has something to count.
type Stats struct {
	Scope *stats.Scope
	// Prefix has one label, whose value is Owner, as in "listener.{envoy_listener_address}.ssl.".
	Prefix, Owner string
}

// Succeeded counts what a handshake has settled on.
func (s Stats) Succeeded(state *tls.ConnectionState) {
	if state.DidResume {
		s.add("session_reused")
	}
	if len(state.PeerCertificates) == 0 {
		s.add("no_certificate")
	}
	s.add("versions.{envoy_ssl_version}", VersionName(state.Version))
	s.add("ciphers.{envoy_ssl_cipher}", CipherName(state.CipherSuite))
	if state.CurveID != 0 {
		s.add("curves.{envoy_ssl_curve}", curveName(state.CurveID))
	}
}

// Failed counts a handshake that failed over the peer's certificate, and does nothing for any other error.
func (s Stats) Failed(err error) {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, secret.ErrName):
		s.add("fail_verify_san")
	case errors.Is(err, secret.ErrPin):
		s.add("fail_verify_cert_hash")
	case unverified:
		s.add("fail_verify_error")
	case strings.Contains(err.Error(), "didn't provide a certificate"): // crypto/tls has no value for it
		s.add("fail_verify_no_cert")
	}
}

func (s Stats) add(name string, values ...string) {
	s.Scope.Counter(s.Prefix+name, append([]string{s.Owner}, values...)...).Add(1)
}
