package router

import (
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/proxy/stream"
)

func (x *Exchange) forwardClientCert() {
	const name = "X-Forwarded-Client-Cert"
	h, state := x.Request.Header, x.Peer.TLS
	switch rule := x.rt.trust.certRule; {
	case rule == hcmv3.HttpConnectionManager_ALWAYS_FORWARD_ONLY:
	case rule == hcmv3.HttpConnectionManager_SANITIZE || state == nil || len(state.PeerCertificates) == 0:
		delete(h, name)
	case rule == hcmv3.HttpConnectionManager_APPEND_FORWARD:
		x.extend(h, name, ",", x.conn.clientCert)
	case rule == hcmv3.HttpConnectionManager_SANITIZE_SET:
		x.set(h, name, x.conn.clientCert)
	}
}

// describeClient returns this hop's element of x-forwarded-client-cert.
func (t *trust) describeClient(conn *stream.Peer) string {
	adds := t.certRule == hcmv3.HttpConnectionManager_APPEND_FORWARD || t.certRule == hcmv3.HttpConnectionManager_SANITIZE_SET
	if !adds || conn.TLS == nil || len(conn.TLS.PeerCertificates) == 0 {
		return ""
	}
	chain, want := conn.TLS.PeerCertificates, t.certDetails
	var pairs []string
	add := func(key, value string, quote bool) {
		// The client chose these values, so they must not be able to end their pair.
		value = strings.Map(func(c rune) rune { return max(c, ' ') }, strings.ReplaceAll(value, "\x7f", " "))
		if quote || strings.ContainsAny(value, `,;="`) {
			value = `"` + quoted.Replace(value) + `"`
		}
		pairs = append(pairs, key+"="+value)
	}
	addEach := func(key string, values []string) {
		for _, value := range values {
			add(key, value, false)
		}
	}
	if conn.Certificate != nil {
		addEach("By", identity.URIs(conn.Certificate))
	}
	add("Hash", stream.Fingerprint(chain[0]), false)
	if want.GetCert() {
		add("Cert", identity.EscapedPEM(chain[0]), true)
	}
	if want.GetChain() {
		add("Chain", identity.EscapedPEM(chain...), true)
	}
	if want.GetSubject().GetValue() {
		add("Subject", identity.Subject(chain[0]), true)
	}
	if want.GetIssuer() {
		add("Issuer", identity.Issuer(chain[0]), true)
	}
	if want.GetUri() {
		uris := identity.URIs(chain[0])
		if len(uris) == 0 {
			uris = []string{""} // as in Envoy, the key is there even so
		}
		addEach("URI", uris)
	}
	if want.GetDns() {
		addEach("DNS", identity.DNSNames(chain[0]))
	}
	return strings.Join(pairs, ";")
}

// quoted escapes each quotation mark and backslash that is not part of an escape already, as those in a subject are.
var quoted = strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `\,`, `\,`, `\+`, `\+`, `\;`, `\;`, `"`, `\"`, `\`, `\\`)
