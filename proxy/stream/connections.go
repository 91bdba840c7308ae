package stream

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// ends are those of the two connections, by how the names of their operators begin.
var ends = map[string]func(*Info) netip.AddrPort{
	"DOWNSTREAM_REMOTE_":        func(i *Info) netip.AddrPort { return i.Client },
	"DOWNSTREAM_DIRECT_REMOTE_": func(i *Info) netip.AddrPort { return i.Peer.DirectRemote },
	"DOWNSTREAM_LOCAL_":         func(i *Info) netip.AddrPort { return i.Peer.Local },
	"UPSTREAM_LOCAL_": func(i *Info) netip.AddrPort {
		if i.HostConn == nil {
			return netip.AddrPort{}
		}
		return addrPort(i.HostConn.LocalAddr())
	},
	"UPSTREAM_REMOTE_": func(i *Info) (a netip.AddrPort) {
		if i.Host != nil {
			a, _ = netip.ParseAddrPort(i.Host.Addr().String()) // invalid for a unix socket
		}
		return a
	},
}

func addressOperator(name, arg string) (part, bool) {
	if name == "UPSTREAM_REMOTE_ADDRESS" { // it may be a path
		return part{}, false
	}
	for prefix, of := range ends {
		var text func(netip.AddrPort) string
		switch name {
		case prefix + "ADDRESS":
			text = netip.AddrPort.String
		case prefix + "ADDRESS_WITHOUT_PORT":
			text = withoutPort(arg)
		case prefix + "PORT":
			text = func(a netip.AddrPort) string { return strconv.Itoa(int(a.Port())) }
		}
		if text == nil {
			continue
		}
		return part{number: name == prefix+"PORT", value: func(i *Info) string {
			if a := of(i); a.IsValid() {
				return text(a)
			}
			return ""
		}}, true
	}
	return part{}, false
}

// withoutPort masks the address if it is given the length of a prefix. It returns nil if that is malformed.
func withoutPort(length string) func(netip.AddrPort) string {
	if length == "" {
		return func(a netip.AddrPort) string { return a.Addr().String() }
	}
	bits, err := strconv.ParseUint(length, 10, 8)
	if err != nil {
		return nil
	}
	return func(a netip.AddrPort) string {
		return netip.PrefixFrom(a.Addr(), min(int(bits), a.Addr().BitLen())).Masked().String()
	}
}

func tlsOperator(name string) func(*Info) string {
	side, rest, _ := strings.Cut(name, "_")
	session := map[string]func(*Info) *tls.ConnectionState{
		"DOWNSTREAM": func(i *Info) *tls.ConnectionState { return i.Peer.TLS },
		"UPSTREAM":   func(i *Info) *tls.ConnectionState { return tlsconf.StateOf(i.HostConn) },
	}[side]
	switch owner, detail, _ := strings.Cut(rest, "_"); {
	case session == nil:
	case rest == "TLS_VERSION":
		return ifPresent(session, func(s *tls.ConnectionState) string { return tlsconf.VersionName(s.Version) })
	case rest == "TLS_CIPHER":
		return ifPresent(session, func(s *tls.ConnectionState) string { return tlsconf.CipherName(s.CipherSuite) })
	case owner == "PEER":
		return ifPresent(func(i *Info) *x509.Certificate {
			if s := session(i); s != nil && len(s.PeerCertificates) > 0 {
				return s.PeerCertificates[0]
			}
			return nil
		}, certificateDetails[detail])
	case owner == "LOCAL" && side == "DOWNSTREAM":
		return ifPresent(func(i *Info) *x509.Certificate { return i.Peer.Certificate }, certificateDetails[detail])
	case owner == "LOCAL":
		return ifPresent(func(i *Info) *x509.Certificate { return tlsconf.OwnCertificate(i.HostConn) }, certificateDetails[detail])
	}
	return nil
}

// ifPresent returns nil if text is nil.
func ifPresent[T any](of func(*Info) *T, text func(*T) string) func(*Info) string {
	if text == nil {
		return nil
	}
	return func(i *Info) string {
		if thing := of(i); thing != nil {
			return text(thing)
		}
		return ""
	}
}

var certificateDetails = map[string]func(*x509.Certificate) string{
	"SUBJECT": identity.Subject, "ISSUER": identity.Issuer, "FINGERPRINT_256": Fingerprint,
	"DNS_SAN":   func(c *x509.Certificate) string { return strings.Join(identity.DNSNames(c), ",") },
	"URI_SAN":   func(c *x509.Certificate) string { return strings.Join(identity.URIs(c), ",") },
	"EMAIL_SAN": func(c *x509.Certificate) string { return strings.Join(identity.Emails(c), ",") },
	"IP_SAN":    func(c *x509.Certificate) string { return strings.Join(identity.IPs(c), ",") },
	"CERT":      func(c *x509.Certificate) string { return identity.EscapedPEM(c) },
}

// Fingerprint is a certificate's SHA-256 digest in hexadecimal.
func Fingerprint(c *x509.Certificate) string {
	sum := sha256.Sum256(c.Raw)
	return hex.EncodeToString(sum[:])
}
