// Package tlsconf builds Envoy's transport sockets: TLS in both directions, and the PROXY protocol towards upstreams.
//
// A socket keeps its parsed settings and a holder for each named secret. Each handshake makes its own tls.Config from
// their current values, so rotation needs no further work and an idle socket is small.
package tlsconf

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
)

const (
	socketTypes       = "envoy.extensions.transport_sockets."
	rawBufferType     = socketTypes + "raw_buffer.v3.RawBuffer"
	upstreamTLSType   = socketTypes + "tls.v3.UpstreamTlsContext"
	downstreamTLSType = socketTypes + "tls.v3.DownstreamTlsContext"
	proxyProtocolType = socketTypes + "proxy_protocol.v3.ProxyProtocolUpstreamTransport"

	// Once ALPN settles on this, an Istio peer writes its metadata into the stream and expects the same back.
	istioPeerExchange = "istio-peer-exchange"

	maxALPNBytes = 16 << 10
)

// errRejected is what a socket with a bad configuration answers, should it be used all the same.
var errRejected = errors.New("the transport socket's configuration was rejected")

// socketType is the type of a socket's configuration. Without one, the socket's name decides.
func socketType(ts *corev3.TransportSocket, tlsType protoreflect.FullName) protoreflect.FullName {
	if ts == nil {
		return rawBufferType
	}
	if name := config.TypeName(ts.GetTypedConfig()); name != "" {
		return name
	}
	if len(ts.GetTypedConfig().GetValue()) == 0 {
		switch strings.TrimPrefix(ts.GetName(), "envoy.transport_sockets.") {
		case "raw_buffer":
			return rawBufferType
		case "tls":
			return tlsType
		}
	}
	return ""
}

func rejectSocket(ts *corev3.TransportSocket, r config.Report) {
	r.UnsupportedExtension("typed_config", "transport socket "+ts.GetName(), config.TypeName(ts.GetTypedConfig()))
}

// common is a parsed CommonTlsContext. It never changes, and sockets may share it.
type common struct {
	params     params
	alpn       []string
	certs      []*secret.Certificate
	validation secret.Validation // inline, or the default part of a combined context
	refs       []secret.Ref
}

func newCommon(m *tlsv3.CommonTlsContext, r config.Report) common {
	c := common{params: newParams(m.GetTlsParams(), r.At("tls_params")), alpn: ALPN(m.GetAlpnProtocols(), r)}
	for i, cert := range m.GetTlsCertificates() {
		c.certs = append(c.certs, secret.NewCertificate(cert, r.Index("tls_certificates", i)))
	}
	refer := func(cfg *tlsv3.SdsSecretConfig, kind secret.Kind) {
		if cfg != nil {
			c.refs = append(c.refs, secret.Ref{Name: cfg.GetName(), Source: cfg.GetSdsConfig(), Kind: kind})
		}
	}
	if named := m.GetTlsCertificateSdsSecretConfigs(); len(named) > 0 && len(c.certs) > 0 {
		r.Invalid("tls_certificate_sds_secret_configs", "cannot be mixed with tls_certificates")
	}
	for _, cfg := range m.GetTlsCertificateSdsSecretConfigs() {
		refer(cfg, secret.KindCertificate)
	}
	refer(m.GetValidationContextSdsSecretConfig(), secret.KindValidation)
	if combined := m.GetCombinedValidationContext(); combined != nil {
		c.validation = *secret.NewValidation(combined.GetDefaultValidationContext(), r.At(combinedField))
		refer(combined.GetValidationContextSdsSecretConfig(), secret.KindValidation)
	} else if inline := m.GetValidationContext(); inline != nil {
		c.validation = *secret.NewValidation(inline, r.At(inlineField))
		namesTrust := inline.GetTrustedCa() != nil || inline.GetCustomValidatorConfig() != nil ||
			inline.GetCaCertificateProviderInstance() != nil || inline.GetSystemRootCerts() != nil // the last two are lacks
		if !namesTrust && !c.validation.Empty() {
			r.Fail(inlineField, c.validation.Complete())
		}
	}
	return c
}

// The two places of a validation context in a CommonTlsContext.
const (
	inlineField   = "validation_context"
	combinedField = "combined_validation_context.default_validation_context"
)

// ALPN parses a field named alpn_protocols below r. An entry may hold several protocols, separated by commas.
func ALPN(entries []string, r config.Report) (protocols []string) {
	size := 0
	for _, entry := range entries {
		for p := range strings.SplitSeq(entry, ",") {
			size += 1 + len(p)
			switch {
			case len(p) > 255:
				r.Invalid("alpn_protocols", "a protocol may have 255 bytes")
				return nil
			case size > maxALPNBytes:
				r.Fail("alpn_protocols", config.OverLimit("all protocols together may have %d bytes", maxALPNBytes))
				return nil
			case p == istioPeerExchange:
				r.Ignore("alpn_protocols", "the protocol "+istioPeerExchange+" is left out")
			case p != "":
				protocols = append(protocols, p)
			}
		}
	}
	return protocols
}

// count returns how many secrets of the kind the context names.
func (c *common) count(kind secret.Kind) (n int) {
	for _, ref := range c.refs {
		if ref.Kind == kind {
			n++
		}
	}
	return n
}

// credentials is what one handshake works with.
type credentials struct {
	certs      []*tls.Certificate
	validation secret.Validation
	verifies   bool // whether the configuration asks for the peer to be verified
}

// credentials reads the current secrets. It fails if one is absent.
func (c *common) credentials(holders []secret.Holder) (credentials, error) {
	now := credentials{validation: c.validation, verifies: !c.validation.Empty()}
	for _, cert := range c.certs {
		now.certs = append(now.certs, cert.Current())
	}
	for i := range holders {
		switch cert, validation, err := holders[i].Get(); {
		case err != nil:
			return credentials{}, err
		case cert != nil:
			now.certs = append(now.certs, cert.Current())
		default:
			now.validation, now.verifies = now.validation.Merge(validation), true
		}
	}
	return now, nil
}

// verifyPeer judges the certificates of a handshake. The chain is nil if the peer is let in without having been verified.
func (now credentials) verifyPeer(state tls.ConnectionState, usage x509.ExtKeyUsage, name string) (chain []*x509.Certificate, err error) {
	leaf, use := state.PeerCertificates[0], x509.KeyUsageDigitalSignature
	if usage == x509.ExtKeyUsageServerAuth && strings.HasPrefix(tls.CipherSuiteName(state.CipherSuite), "TLS_RSA_") {
		use = x509.KeyUsageKeyEncipherment
	}
	if err := secret.CheckKeyUsage(leaf, use); err != nil { // a matter of the protocol, whatever is verified
		return nil, &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	if !now.verifies {
		return nil, nil
	}
	chain, err = now.validation.VerifiedChain(state.PeerCertificates, usage)
	if err == nil && name != "" {
		err = leaf.VerifyHostname(name)
	}
	switch {
	case err == nil:
		return chain, nil
	case now.validation.AcceptsUntrusted():
		return nil, nil
	}
	return nil, &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
}

func pointers(holders []secret.Holder) []*secret.Holder {
	list := make([]*secret.Holder, len(holders))
	for i := range holders {
		list[i] = &holders[i]
	}
	return list
}

func handshake(ctx context.Context, conn *tls.Conn) (net.Conn, error) {
	if err := conn.HandshakeContext(ctx); err != nil {
		return fail(conn.NetConn(), err)
	}
	return conn, nil
}

func fail(conn net.Conn, err error) (net.Conn, error) {
	conn.Close()
	return nil, err
}
