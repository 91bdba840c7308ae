package tlsconf

import (
	"github.com/hearth/hearth/internal/net/secret"
)

// UpstreamURL is the usual type URL of an UpstreamTlsContext.
const UpstreamURL = "type.googleapis.com/" + upstreamTLSType

// Own is the names of one cluster's server, which have been checked. It points into the context that it came from.
type Own struct {
	sni  []byte
	sans []secret.SAN
}

// Outline appends to key all of an encoded UpstreamTlsContext but its own part. Contexts with one key have the same
// findings. It is not ok if anything is unusual.
func Outline(key, wire []byte) (_ []byte, _ Own, ok bool) {
	var own ownPart
	key, ok = own.split(key, wire)
	if !ok {
		return nil, Own{}, false
	}
	sans, ok := secret.PlainSANs(own.sans)
	return append(key, 0, byte(min(len(own.sni), 1)), byte(min(len(sans), 1))), Own{own.sni, sans}, ok
}

// With returns a new socket that is u with other names. Own is from a context with the same key as u's, or is zero.
func (u *Upstream) With(own Own) *Upstream {
	if u == nil {
		return nil
	}
	c := &Upstream{client: u.client, proxy: u.proxy, httpProxy: u.httpProxy, sni: u.sni, sans: u.sans}
	if len(own.sni) > 0 {
		c.sni = string(own.sni)
	}
	if len(own.sans) > 0 {
		c.sans = own.sans
	}
	if u.client != nil {
		c.holders = secret.NewHolders(u.client.refs)
	}
	return c
}

// FilesPresent reports whether the files that the socket names still exist.
func (u *Upstream) FilesPresent() bool { return !u.IsTLS() || u.client.filesPresent() }
