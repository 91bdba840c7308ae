package identity

import (
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"
)

// Subject returns the subject in the form of RFC 2253, as "openssl x509 -nameopt RFC2253" prints it. The text is ASCII,
// with no control characters.
func Subject(c *x509.Certificate) string {
	if c == nil {
		return ""
	}
	return distinguishedName(c.RawSubject)
}

// Issuer is [Subject] for the name of the issuer.
func Issuer(c *x509.Certificate) string {
	if c == nil {
		return ""
	}
	return distinguishedName(c.RawIssuer)
}

// The string types that cryptobyte has no name for.
const (
	numericString   tags.Tag = 18
	visibleString   tags.Tag = 26
	universalString tags.Tag = 28
	bmpString       tags.Tag = 30
)

// attributeNames has OpenSSL's short names, by the encoding of each OID.
var attributeNames = map[string]string{
	"\x55\x04\x03": "CN", "\x55\x04\x04": "SN", "\x55\x04\x05": "serialNumber", "\x55\x04\x06": "C", "\x55\x04\x07": "L",
	"\x55\x04\x08": "ST", "\x55\x04\x09": "street", "\x55\x04\x0a": "O", "\x55\x04\x0b": "OU", "\x55\x04\x0c": "title",
	"\x55\x04\x0d": "description", "\x55\x04\x0f": "businessCategory", "\x55\x04\x10": "postalAddress",
	"\x55\x04\x11": "postalCode", "\x55\x04\x12": "postOfficeBox", "\x55\x04\x14": "telephoneNumber", "\x55\x04\x29": "name",
	"\x55\x04\x2a": "GN", "\x55\x04\x2b": "initials", "\x55\x04\x2c": "generationQualifier",
	"\x55\x04\x2d": "x500UniqueIdentifier", "\x55\x04\x2e": "dnQualifier", "\x55\x04\x41": "pseudonym", "\x55\x04\x48": "role",

	"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x01": "UID",
	"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x03": "mail",
	"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19": "DC",
	"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01":     "emailAddress",
	"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x02":     "unstructuredName",
	"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x08":     "unstructuredAddress",
}

// distinguishedName returns "" for a malformed name, and never a part of it.
func distinguishedName(der cryptobyte.String) string {
	var sets cryptobyte.String
	if !der.ReadASN1(&sets, tags.SEQUENCE) {
		return ""
	}
	var parts []string // attributes and separators, in the certificate's order
	for !sets.Empty() {
		var set cryptobyte.String
		if !sets.ReadASN1(&set, tags.SET) {
			return ""
		}
		for separator := ","; !set.Empty(); separator = "+" {
			text, ok := readAttribute(&set)
			if !ok {
				return ""
			}
			parts = append(parts, separator, text)
		}
	}
	slices.Reverse(parts)
	return strings.Join(parts[:max(len(parts)-1, 0)], "")
}

func readAttribute(set *cryptobyte.String) (text string, ok bool) {
	var pair, oid, value cryptobyte.String
	var tag tags.Tag
	if !set.ReadASN1(&pair, tags.SEQUENCE) || !pair.ReadASN1(&oid, tags.OBJECT_IDENTIFIER) {
		return "", false
	}
	element := pair
	if !pair.ReadAnyASN1(&value, &tag) {
		return "", false
	}
	name, known := attributeNames[string(oid)]
	if !known {
		name, ok = dotted(oid)
		return fmt.Sprintf("%s=#%X", name, []byte(element)), ok
	}
	if text, isString := decodeString(tag, value); isString {
		return name + "=" + escape(text), true
	}
	return fmt.Sprintf("%s=#%X", name, []byte(element)), true
}

// decodeString converts any of ASN.1's strings to UTF-8.
func decodeString(tag tags.Tag, body []byte) (text string, ok bool) {
	var width int
	switch tag {
	case tags.UTF8String:
		return string(body), utf8.Valid(body)
	case tags.PrintableString, tags.IA5String, tags.T61String, numericString, visibleString:
		width = 1
	case bmpString:
		width = 2
	case universalString:
		width = 4
	default:
		return "", false
	}
	out := make([]byte, 0, len(body))
	for unit := range slices.Chunk(body, width) {
		var padded [4]byte
		copy(padded[4-width:], unit)
		c := rune(binary.BigEndian.Uint32(padded[:]))
		if len(unit) < width || !utf8.ValidRune(c) {
			return "", false
		}
		out = utf8.AppendRune(out, c)
	}
	return string(out), true
}

func escape(text string) string {
	var out strings.Builder
	for i, c := range []byte(text) {
		first, last := i == 0, i == len(text)-1
		switch {
		case c < ' ' || c > '~':
			fmt.Fprintf(&out, `\%02X`, c)
		case strings.IndexByte(`,+"\<>;`, c) >= 0, c == '#' && first, c == ' ' && (first || last):
			out.Write([]byte{'\\', c})
		default:
			out.WriteByte(c)
		}
	}
	return out.String()
}
