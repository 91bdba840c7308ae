package tlsconf

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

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
	ticketLife  time.Duration // 0 for Go's
	fullScan    bool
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
		own := r.Fork().With(Fields)
		d := newDownstreamTLS(ts, own)
		r.At("typed_config").Merge(own)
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
		ticketLife:  r.Duration("session_timeout", m.GetSessionTimeout(), 0).Truncate(time.Second),
		fullScan:    m.GetFullScanCertsOnSniMismatch().GetValue(),
		tickets:     sync.OnceValue(func() *tls.Config { return new(tls.Config) }),
	}
	d.holders = secret.NewHolders(d.refs)
	if r.Err() == nil && len(d.certs)+d.count(secret.KindCertificate) == 0 { // or a field that Hearth lacks may supply it
		r.Invalid("common_tls_context.tls_certificates", "a server needs a certificate")
	}
	if r.Err() == nil && d.requireCert && d.validation.Empty() && d.count(secret.KindValidation) == 0 {
		// Envoy takes this, and asks for no certificate. Calling it invalid would leave the version before serving.
		r.Unsupported("require_client_certificate", "a demand for client certificates without a validation context")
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

// Session is what a handshake settled. It is zero for plaintext.
type Session struct {
	// State has VerifiedChains exactly if the client's certificate was verified. One that was not is there only under
	// ACCEPT_UNTRUSTED.
	State       *tls.ConnectionState
	Certificate *x509.Certificate // the one that was presented to the client
}

// Handshake terminates TLS. It returns a *tls.Conn, or conn itself for plaintext. It closes conn if it fails.
func (d *Downstream) Handshake(ctx context.Context, conn net.Conn) (net.Conn, Session, error) {
	if d == nil {
		return conn, Session{}, nil
	}
	if d.rejected {
		conn.Close()
		return nil, Session{}, errRejected
	}
	var session Session
	var verified []*x509.Certificate
	secured := tls.Server(conn, &tls.Config{
		SessionTicketsDisabled: true, // the configuration for the client decides
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			cfg, err := d.config(hello, &verified)
			if err == nil {
				session.Certificate = cfg.Certificates[0].Leaf
			}
			return cfg, err
		},
	})
	if _, err := handshake(ctx, secured); err != nil {
		return nil, session, err
	}
	session.State = new(secured.ConnectionState())
	if verified != nil {
		session.State.VerifiedChains = [][]*x509.Certificate{verified}
	}
	return secured, session, nil
}

// config makes the configuration of one handshake, which puts the client's chain in verified.
func (d *Downstream) config(hello *tls.ClientHelloInfo, verified *[]*x509.Certificate) (*tls.Config, error) {
	now, err := d.credentials(d.holders)
	if err != nil {
		return nil, err
	}
	cfg := d.params.config()
	cfg.Certificates = []tls.Certificate{*choose(now.certs, hello, d.fullScan)}
	cfg.SessionTicketsDisabled = d.noTickets || now.verifies // a ticket would hold on to a client's old certificate
	cfg.WrapSession, cfg.UnwrapSession = d.wrapSession, d.unwrapSession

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
		cfg.VerifyConnection = func(state tls.ConnectionState) (err error) {
			if len(state.PeerCertificates) > 0 { // else ClientAuth has decided
				*verified, err = now.verifyPeer(state, x509.ExtKeyUsageClientAuth, "")
			}
			return err
		}
	}
	return cfg, nil
}

// choose picks a certificate that the client can use, by exact name and then by wildcard. Among those that fit equally,
// RSA comes last. If none has the name, the first serves; any may if the client gave no name, or with fullScan.
func choose(certs []*tls.Certificate, hello *tls.ClientHelloInfo, fullScan bool) *tls.Certificate {
	if len(certs) == 1 {
		return certs[0]
	}
	nameless := *hello
	nameless.ServerName = ""
	best, bestRank := certs[0], -1
	for _, cert := range certs {
		rank := 2 * nameRank(cert.Leaf, hello.ServerName)
		if rank == 0 && hello.ServerName != "" && !fullScan {
			continue
		}
		if cert.Leaf.PublicKeyAlgorithm != x509.RSA {
			rank++
		}
		if rank > bestRank && nameless.SupportsCertificate(cert) == nil {
			best, bestRank = cert, rank
		}
	}
	return best
}

// nameRank is 2 if the certificate has the name, 1 if it has a wildcard for it, and else 0.
func nameRank(leaf *x509.Certificate, serverName string) (rank int) {
	names := leaf.DNSNames
	if len(names) == 0 && leaf.Subject.CommonName != "" {
		names = []string{leaf.Subject.CommonName}
	}
	_, domain, _ := strings.Cut(serverName, ".")
	for _, name := range names {
		if strings.EqualFold(name, serverName) {
			return 2
		}
		if wild, ok := strings.CutPrefix(name, "*."); ok && domain != "" && strings.EqualFold(wild, domain) {
			rank = 1
		}
	}
	return rank
}
