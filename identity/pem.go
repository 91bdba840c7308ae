package identity

import (
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"strings"
)

// EscapedPEM returns certificates in PEM, percent-encoded so that they fit in a header.
func EscapedPEM(chain ...*x509.Certificate) string {
	var text []byte
	for _, c := range chain {
		if c != nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
		}
	}
	return strings.ReplaceAll(url.QueryEscape(string(text)), "+", "%20")
}
