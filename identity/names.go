// Package identity reads the names in a certificate as Envoy does, for policies, headers and logs.
//
// The fields of [x509.Certificate] do not suit that. URIs are normalized there, so that two different names can print as
// one, and the subject loses repeated parts and their order. The functions here work from the certificate's own bytes.
//
// They accept nil, which has no names, and they verify nothing.
package identity

import (
	"crypto/x509"
	"encoding/asn1"
	"iter"
	"math/big"
	"net/netip"
	"slices"
	"strconv"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"
)

// The alternatives of a GeneralName (RFC 5280, 4.2.1.6).
var (
	otherNameTag = tags.Tag(0).ContextSpecific().Constructed()
	emailTag     = tags.Tag(1).ContextSpecific()
	dnsTag       = tags.Tag(2).ContextSpecific()
	uriTag       = tags.Tag(6).ContextSpecific()
	ipTag        = tags.Tag(7).ContextSpecific()
)

var oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}

// URIs returns the URI names, byte for byte.
func URIs(c *x509.Certificate) []string { return texts(c, uriTag) }

// DNSNames returns the DNS names, byte for byte.
func DNSNames(c *x509.Certificate) []string { return texts(c, dnsTag) }

// Emails returns the email addresses, byte for byte.
func Emails(c *x509.Certificate) []string { return texts(c, emailTag) }

// IPs returns the IP addresses. An IPv4 address that is stored in 16 bytes stays an IPv6 one.
func IPs(c *x509.Certificate) []string {
	var list []string
	for raw := range altNames(c, ipTag) {
		if addr, ok := netip.AddrFromSlice(raw); ok {
			list = append(list, addr.String())
		}
	}
	return list
}

// Principal is the one name that stands for a peer: its first URI, else its first DNS name, else its subject.
func Principal(c *x509.Certificate) string {
	for _, tag := range []tags.Tag{uriTag, dnsTag} {
		for raw := range altNames(c, tag) {
			return string(raw)
		}
	}
	return Subject(c)
}

// OtherName is a name of a kind that an OID defines, such as a Windows user principal name.
type OtherName struct {
	OID x509.OID
	// Value is a string's text, a number in decimal, an OID with dots, "true" or "false", or empty for NULL.
	Value string
}

// OtherNames returns the otherName entries. It leaves out those that are malformed.
func OtherNames(c *x509.Certificate) []OtherName {
	var list []OtherName
	for raw := range altNames(c, otherNameTag) {
		var name OtherName
		var oid, value cryptobyte.String
		if !raw.ReadASN1(&oid, tags.OBJECT_IDENTIFIER) || !raw.ReadASN1(&value, otherNameTag) {
			continue
		}
		err := name.OID.UnmarshalBinary(oid)
		text, ok := otherValue(value)
		if err == nil && ok {
			name.Value = text
			list = append(list, name)
		}
	}
	return list
}

func otherValue(element cryptobyte.String) (text string, ok bool) {
	var body cryptobyte.String
	var tag tags.Tag
	if rest := element; !rest.ReadAnyASN1(&body, &tag) || !rest.Empty() {
		return "", false
	}
	switch tag {
	case tags.BOOLEAN:
		return strconv.FormatBool(len(body) == 1 && body[0] != 0), len(body) == 1
	case tags.INTEGER, tags.ENUM:
		n := new(big.Int)
		integer := slices.Concat([]byte{byte(tags.INTEGER)}, element[1:])
		ok = len(body) <= maxNumberBytes && integer.ReadASN1Integer(n)
		return n.String(), ok
	case tags.OBJECT_IDENTIFIER:
		return dotted(body)
	case tags.BIT_STRING:
		return string(body[min(1, len(body)):]), len(body) > 0 // the first byte counts unused bits
	case bmpString, universalString:
		return decodeString(tag, body)
	case tags.SEQUENCE, tags.SET:
		return string(element), true
	}
	return string(body), true
}

// maxNumberBytes bounds what is written in decimal, which takes more than linear time.
const maxNumberBytes = 256

func dotted(der []byte) (text string, ok bool) {
	var oid x509.OID
	if len(der) > maxNumberBytes || oid.UnmarshalBinary(der) != nil {
		return "", false
	}
	return oid.String(), true
}

func texts(c *x509.Certificate, tag tags.Tag) []string {
	var list []string
	for raw := range altNames(c, tag) {
		list = append(list, string(raw))
	}
	return list
}

// altNames yields the contents of the subject alternative names of one kind.
func altNames(c *x509.Certificate, kind tags.Tag) iter.Seq[cryptobyte.String] {
	return func(yield func(cryptobyte.String) bool) {
		var names, name cryptobyte.String
		var tag tags.Tag
		if der := altNameExtension(c); !der.ReadASN1(&names, tags.SEQUENCE) {
			return
		}
		for names.ReadAnyASN1(&name, &tag) {
			if tag == kind && !yield(name) {
				return
			}
		}
	}
}

func altNameExtension(c *x509.Certificate) cryptobyte.String {
	if c == nil {
		return nil
	}
	for _, e := range c.Extensions {
		if e.Id.Equal(oidSubjectAltName) {
			return e.Value
		}
	}
	return nil
}
