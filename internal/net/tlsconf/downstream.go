package tlsconf

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
)

// Downstream is a filter chain's transport socket. Nil is plaintext.
type Downstream struct {
	common
	holders     []secret.Holder
	requireCert bool
	noTickets   bool
	rejected    bool

	// tickets returns the configuration that owns the session ticket keys, which Go makes and rotates.
	tickets func() *tls.Config
}

// NewDownstream builds a socket. The report stands at the TransportSocket. A socket that was rejected accepts nobody.
func NewDownstream(ts *corev3.TransportSocket, r config.Report) *Downstream {
	switch socketType(ts, downstreamTLSType) {
	case rawBufferType:
		return nil
	case downstreamTLSType:
		own := r.Fork()
		d := newDownstreamTLS(ts, own)
		copyFindings(r.At("typed_config"), own.Err(), own.Ignored())
		d.rejected = own.Err() != nil
		return d
	}
	rejectSocket(ts, r)
	return &Downstream{rejected: true}
}

func newDownstreamTLS(ts *corev3.TransportSocket, r config.Report) *Downstream {
	var m tlsv3.DownstreamTlsContext
	if !r.Unpack(ts.GetTypedConfig(), &m) {
		return new(Downstream)
	}
	d := &Downstream{
		common:      newCommon(m.GetCommonTlsContext(), r.At("common_tls_context")),
		requireCert: m.GetRequireClientCertificate().GetValue(),
		noTickets:   m.GetDisableStatelessSessionResumption(),
		tickets:     sync.OnceValue(func() *tls.Config { return new(tls.Config) }),
	}
	d.holders = secret.NewHolders(d.refs)
	if len(d.certs)+d.count(secret.KindCertificate) == 0 {
		r.Invalid("common_tls_context.tls_certificates", "a server needs a certificate")
	}
	if r.Err() == nil && d.requireCert && d.validation.Empty() && d.count(secret.KindValidation) == 0 {
		r.Invalid("require_client_certificate", "needs a validation context")
	}
	return d
}

// Secrets returns the holders that must be filled before a handshake can succeed.
func (d *Downstream) Secrets() []*secret.Holder {
	if d == nil {
		return nil
	}
	return pointers(d.holders)
}

// Handshake terminates TLS. It returns a *tls.Conn and the certificate that it presented, or conn itself and nil for
// plaintext. It closes conn if it fails.
//
// A client certificate in the connection's state has been verified, though VerifiedChains stays empty.
func (d *Downstream) Handshake(ctx context.Context, conn net.Conn) (secured net.Conn, presented *x509.Certificate, err error) {
	if d == nil {
		return conn, nil, nil
	}
	if d.rejected {
		conn.Close()
		return nil, nil, errRejected
	}
	secured, err = handshake(ctx, tls.Server(conn, &tls.Config{
		SessionTicketsDisabled: true, // the configuration for the client decides
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			cfg, err := d.config(hello)
			if err == nil {
				presented = cfg.Certificates[0].Leaf
			}
			return cfg, err
		},
	}))
	return secured, presented, err
}

func (d *Downstream) config(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	now, err := d.credentials(d.holders)
	if err != nil {
		return nil, err
	}
	cfg := d.params.config()
	cfg.Certificates = []tls.Certificate{*choose(now.certs, hello)}
	cfg.SessionTicketsDisabled = d.noTickets || now.verifies // a ticket would hold on to a client's old certificate
	cfg.WrapSession, cfg.UnwrapSession = d.tickets().EncryptTicket, d.tickets().DecryptTicket

	// Go refuses a client that shares no protocol. Envoy goes on without one, and Istio depends on that.
	if i := slices.IndexFunc(d.alpn, func(p string) bool { return slices.Contains(hello.SupportedProtos, p) }); i >= 0 {
		cfg.NextProtos = d.alpn[i : i+1]
	}

	if now.verifies {
		required := d.requireCert || now.validation.NeedsCertificate()
		cfg.ClientAuth, cfg.ClientCAs = tls.RequestClientCert, now.validation.ClientCAs()
		if required {
			cfg.ClientAuth = tls.RequireAnyClientCert
		}
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 && !required {
				return nil
			}
			return verificationError(state, now.validation.Verify(state.PeerCertificates, x509.ExtKeyUsageClientAuth))
		}
	}
	return cfg, nil
}

// choose picks a certificate that the client can use: by exact name, then by wildcard, then the first. Among those that
// fit a name equally, RSA comes last.
func choose(certs []*tls.Certificate, hello *tls.ClientHelloInfo) *tls.Certificate {
	if len(certs) == 1 {
		return certs[0]
	}
	nameless := *hello
	nameless.ServerName = ""
	best, bestRank := certs[0], -1
	for _, cert := range certs {
		rank := 0
		switch {
		case hello.ServerName == "":
		case slices.ContainsFunc(cert.Leaf.DNSNames, func(name string) bool { return strings.EqualFold(name, hello.ServerName) }),
			len(cert.Leaf.DNSNames) == 0 && strings.EqualFold(cert.Leaf.Subject.CommonName, hello.ServerName):
			rank = 4
		case cert.Leaf.VerifyHostname(hello.ServerName) == nil:
			rank = 2
		}
		if rank > 0 && cert.Leaf.PublicKeyAlgorithm != x509.RSA {
			rank++
		}
		if rank > bestRank && nameless.SupportsCertificate(cert) == nil {
			best, bestRank = cert, rank
		}
	}
	return best
}
