package router

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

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
	for _, uri := range cmp.Or(conn.Certificate, new(x509.Certificate)).URIs {
		add("By", uri.String(), false)
	}
	add("Hash", stream.Fingerprint(chain[0]), false)
	if want.GetCert() {
		add("Cert", encodePEM(chain[:1]), true)
	}
	if want.GetChain() {
		add("Chain", encodePEM(chain), true)
	}
	if want.GetSubject().GetValue() {
		add("Subject", chain[0].Subject.String(), true)
	}
	if want.GetUri() && len(chain[0].URIs) == 0 {
		add("URI", "", false)
	}
	for i := 0; want.GetUri() && i < len(chain[0].URIs); i++ {
		add("URI", chain[0].URIs[i].String(), false)
	}
	for i := 0; want.GetDns() && i < len(chain[0].DNSNames); i++ {
		add("DNS", chain[0].DNSNames[i], false)
	}
	return strings.Join(pairs, ";")
}

// quoted escapes each quotation mark and backslash that is not part of an escape already, as those in a subject are.
var quoted = strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `\,`, `\,`, `\+`, `\+`, `\;`, `\;`, `"`, `\"`, `\`, `\\`)

func encodePEM(chain []*x509.Certificate) string {
	var text []byte
	for _, c := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return strings.ReplaceAll(url.QueryEscape(string(text)), "+", "%20")
}
