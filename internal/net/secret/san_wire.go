package secret

import (
	"cmp"
	"unicode/utf8"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

// PlainSANs is [NewSANs] for an encoded CertificateValidationContext that has only matchers of exact names and prefixes, as a
// mesh's have. It is not ok for any other, nor for any that deserves a finding.
func PlainSANs(wire []byte) (sans []SAN, ok bool) {
	const deprecatedField, typedField = 9, 15
	var f xdswire.Field
	var first protowire.Number
	for len(wire) > 0 {
		f, wire, ok = xdswire.ReadField(wire)
		first = cmp.Or(first, f.Number)
		if !ok || !f.Delimited || f.Number != first || first != deprecatedField && first != typedField {
			return nil, false
		}
		s, matcher := SAN{typ: anyType}, f.Value
		if first == typedField {
			s.typ, matcher, ok = plainTyped(f.Value)
			if !ok {
				return nil, false
			}
		}
		s.matcher, ok = plainMatcher(matcher)
		if !ok {
			return nil, false
		}
		sans = append(sans, s)
	}
	return sans, true
}

// plainTyped reads a SubjectAltNameMatcher that is its type and then its matcher.
func plainTyped(wire []byte) (typ tlsv3.SubjectAltNameMatcher_SanType, matcher []byte, ok bool) {
	const typeTag, matcherField = 1 << 3, 2
	if len(wire) < 2 || wire[0] != typeTag {
		return 0, nil, false
	}
	f, rest, ok := xdswire.ReadField(wire[2:])
	typ = tlsv3.SubjectAltNameMatcher_SanType(wire[1])
	return typ, f.Value, ok && len(rest) == 0 && f.Delimited && f.Number == matcherField &&
		tlsv3.SubjectAltNameMatcher_EMAIL <= typ && typ <= tlsv3.SubjectAltNameMatcher_IP_ADDRESS
}

// plainMatcher reads a StringMatcher of one field.
func plainMatcher(wire []byte) (_ match.String, ok bool) {
	const exactField, prefixField = 1, 2
	var m matcherv3.StringMatcher
	switch f, rest, ok := xdswire.ReadField(wire); {
	case !ok || len(rest) > 0 || !f.Delimited || len(f.Value) == 0 || !utf8.Valid(f.Value):
		return match.String{}, false
	case f.Number == exactField:
		m.MatchPattern = &matcherv3.StringMatcher_Exact{Exact: string(f.Value)}
	case f.Number == prefixField:
		m.MatchPattern = &matcherv3.StringMatcher_Prefix{Prefix: string(f.Value)}
	default:
		return match.String{}, false
	}
	return match.NewString(&m, config.Report{}), true // these have nothing to report
}
