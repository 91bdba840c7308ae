package tlsconf

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
)

// Upstream is a cluster's transport socket. Nil is plaintext.
type Upstream struct {
	client  *client // nil without TLS
	proxy   *proxyHeader
	sni     string
	sans    []secret.SAN // beside those of the client's validation context
	holders []secret.Holder

	httpProxy *netip.AddrPort // nil without http_11_proxy; zero if that has no default
	sessions  atomic.Pointer[sessions]
}

// client is the part of an UpstreamTlsContext that the clusters of a mesh have in common.
type client struct {
	common
	sni         string
	autoHostSNI bool
	verifySNI   bool
	renegotiate bool
	maxSessions int
	rejected    bool
	findings    config.Report // for each cluster that shares it
}

// Peer is what one connection adds to its socket's settings.
type Peer struct {
	Hostname    string   // the host's name, for auto_host_sni
	ServerName  string   // overrides the configured SNI
	VerifyName  string   // a name or address that the certificate must also be valid for
	ALPN        []string // overrides the configured protocols
	DefaultALPN []string // offered if no protocol is configured
	Tunnel      string   // if set, the connection is to an HTTP proxy, which is first asked for this authority

	// The ends of the downstream connection, for the PROXY protocol. Zero if there is none.
	Source, Destination netip.AddrPort
}

// Upstream builds a socket. The report stands at the TransportSocket. A socket that was rejected never connects.
func (b *Builder) Upstream(ts *corev3.TransportSocket, r config.Report) *Upstream {
	r = r.With(Fields)
	switch socketType(ts, upstreamTLSType) {
	case rawBufferType:
		return nil
	case upstreamTLSType:
		return b.upstreamTLS(ts, r.At("typed_config"))
	case proxyProtocolType:
		return b.upstreamProxy(ts, r.At("typed_config"))
	case httpProxyType:
		return b.upstreamHTTPProxy(ts, r.At("typed_config"))
	}
	rejectSocket(ts, r)
	return rejectedUpstream()
}

func rejectedUpstream() *Upstream { return &Upstream{client: &client{rejected: true}} }

func (b *Builder) upstreamProxy(ts *corev3.TransportSocket, r config.Report) *Upstream {
	var m proxyv3.ProxyProtocolUpstreamTransport
	if !r.Unpack(ts.GetTypedConfig(), &m) {
		return rejectedUpstream()
	}
	if inner := socketType(m.GetTransportSocket(), upstreamTLSType); inner == proxyProtocolType || inner == httpProxyType {
		r.Unsupported("transport_socket", "the PROXY protocol around itself or an HTTP proxy")
		return rejectedUpstream()
	}
	u := cmp.Or(b.Upstream(m.GetTransportSocket(), r.At("transport_socket")), new(Upstream))
	u.proxy = newProxyHeader(m.GetConfig(), r.At("config"))
	return u
}

func (b *Builder) upstreamTLS(ts *corev3.TransportSocket, r config.Report) *Upstream {
	wire, ok := r.Encoding(ts.GetTypedConfig(), (*tlsv3.UpstreamTlsContext)(nil))
	if !ok {
		return rejectedUpstream()
	}
	shared, own := split(wire)
	c := b.client(shared, r)
	u := &Upstream{client: c, sni: cmp.Or(string(own.sni), c.sni), holders: secret.NewHolders(c.refs)}
	if own.sans == nil {
		return u
	}
	var m tlsv3.CertificateValidationContext
	report := r.Fork()
	if report.Decode(own.sans, &m) {
		u.sans = secret.NewSANs(&m, report)
	}
	if !c.rejected && c.count(secret.KindValidation) == 0 {
		report.Fail("", c.validation.Merge(&secret.Validation{SANs: u.sans}).Complete())
	}
	if report.Err() != nil || report.Ignored() != nil {
		r.At("common_tls_context").At(own.sansField).Merge(report)
	}
	if report.Err() != nil {
		return rejectedUpstream()
	}
	return u
}

// newClient parses an UpstreamTlsContext. It keeps the report, which must be one of its own.
func newClient(wire []byte, r config.Report) *client {
	var m tlsv3.UpstreamTlsContext
	c := &client{findings: r}
	if r.Decode(wire, &m) {
		c.common = newCommon(m.GetCommonTlsContext(), r.At("common_tls_context"))
		c.sni, c.autoHostSNI, c.verifySNI = m.GetSni(), m.GetAutoHostSni(), m.GetAutoSniSanValidation()
		c.renegotiate, c.maxSessions = m.GetAllowRenegotiation(), config.Count(m.GetMaxSessionKeys(), 1)
		if len(c.certs)+c.count(secret.KindCertificate) > 1 {
			r.Invalid("common_tls_context", "a client may have only one certificate")
		}
		if slices.Contains([]byte(c.sni), 0) {
			r.Invalid("sni", "contains a zero byte")
		}
		if r.Err() == nil && c.verifySNI && !c.validation.HasAuthority() && c.count(secret.KindValidation) == 0 {
			r.Invalid("auto_sni_san_validation", "needs a validation context with trusted_ca")
		}
	}
	c.rejected = r.Err() != nil
	return c
}

// Secrets returns the holders that must be filled before a handshake can succeed.
func (u *Upstream) Secrets() []*secret.Holder {
	if u == nil {
		return nil
	}
	return pointers(u.holders)
}

// IsTLS reports whether connections are encrypted.
func (u *Upstream) IsTLS() bool { return u != nil && u.client != nil }

// SendsProxyHeader reports whether a connection speaks for one downstream connection, and so cannot serve another.
func (u *Upstream) SendsProxyHeader() bool { return u != nil && u.proxy != nil }

// Handshake opens any tunnel, writes any PROXY header, then starts any TLS. It returns a *tls.Conn or conn itself, and
// closes conn if it fails.
func (u *Upstream) Handshake(ctx context.Context, conn net.Conn, peer Peer) (net.Conn, error) {
	var cfg *tls.Config
	var own *x509.Certificate
	if u.IsTLS() {
		var err error
		cfg, err = u.config(peer)
		if err != nil {
			return fail(conn, err)
		}
		if cfg.Certificates != nil {
			own = cfg.Certificates[0].Leaf
		}
	}
	if peer.Tunnel != "" {
		if err := openTunnel(ctx, conn, peer.Tunnel); err != nil {
			return fail(conn, err)
		}
	}
	if u.SendsProxyHeader() {
		if err := u.proxy.write(ctx, conn, peer); err != nil {
			return fail(conn, err)
		}
	}
	if cfg == nil {
		return conn, nil
	}
	if own != nil {
		conn = &identified{conn, own}
	}
	secure := tls.Client(conn, cfg)
	conn, err := handshake(ctx, secure)
	if err == nil && u.client.renegotiate && carriesHTTP2(secure, peer) {
		// RFC 9113, section 9.2.1. The settings are this connection's alone, and nothing reads it yet.
		cfg.Renegotiation = tls.RenegotiateNever
	}
	return conn, err
}

// carriesHTTP2 reports whether ALPN has chosen HTTP/2, or the caller speaks nothing else.
func carriesHTTP2(conn *tls.Conn, peer Peer) bool {
	return conn.ConnectionState().NegotiatedProtocol == "h2" || slices.Equal(peer.DefaultALPN, []string{"h2"})
}

func (u *Upstream) config(peer Peer) (*tls.Config, error) {
	c := u.client
	if c.rejected {
		return nil, errRejected
	}
	now, err := c.credentials(u.holders)
	if err != nil {
		return nil, err
	}
	cfg := c.params.config()
	if c.renegotiate { // Go then insists that the server keeps its certificate
		cfg.Renegotiation = tls.RenegotiateFreelyAsClient
	}
	cfg.ServerName = cmp.Or(peer.ServerName, u.sni)
	if c.autoHostSNI {
		cfg.ServerName = cmp.Or(peer.ServerName, peer.Hostname, u.sni)
	}
	for _, protocols := range [][]string{peer.ALPN, c.alpn, peer.DefaultALPN} {
		if len(cfg.NextProtos) == 0 {
			cfg.NextProtos = withoutPeerExchange(protocols)
		}
	}
	if len(now.certs) > 0 { // presented whichever authorities the server names
		cfg.Certificates = []tls.Certificate{*now.certs[0]}
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return now.certs[0], nil }
	}

	validation, name := &now.validation, peer.VerifyName
	validation.SANs = slices.Concat(u.sans, validation.SANs)
	if c.verifySNI && name == "" {
		name = cfg.ServerName
		if name != "" {
			validation.SANs = nil
		} else if len(validation.SANs) == 0 {
			return nil, errors.New("auto_sni_san_validation is set, but there is no server name")
		}
	}
	if name != "" && !validation.HasAuthority() {
		return nil, errors.New("the server's name cannot be verified without trusted_ca")
	}
	// Go would compare the certificate with the SNI. In Envoy's model the validation context alone decides.
	cfg.InsecureSkipVerify = true
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := now.verifyPeer(state, x509.ExtKeyUsageServerAuth, name)
		return err
	}
	if c.maxSessions > 0 {
		u.resume(cfg, now.certs)
	}
	return cfg, nil
}

func withoutPeerExchange(protocols []string) []string {
	return slices.DeleteFunc(slices.Clone(protocols), func(p string) bool { return p == istioPeerExchange })
}
