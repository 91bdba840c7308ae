package secret

import (
	"crypto/x509"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/identity"
)

// anyType is the type of the matchers in the deprecated match_subject_alt_names.
const anyType = tlsv3.SubjectAltNameMatcher_SAN_TYPE_UNSPECIFIED

// SAN is a matcher of subject alternative names.
type SAN struct {
	matcher match.String
	typ     tlsv3.SubjectAltNameMatcher_SanType
	oid     *x509.OID // for OTHER_NAME
}

// NewSAN compiles a typed matcher.
func NewSAN(m *tlsv3.SubjectAltNameMatcher, r config.Report) SAN {
	s := SAN{matcher: match.NewString(m.GetMatcher(), r.At("matcher")), typ: m.GetSanType()}
	if s.typ == tlsv3.SubjectAltNameMatcher_OTHER_NAME {
		oid, err := x509.ParseOID(m.GetOid())
		if err != nil {
			r.Invalid("oid", "OTHER_NAME needs an OID in dotted numbers, such as 1.3.6.1.4.1.311.20.2.3")
		}
		s.oid = &oid
	}
	return s
}

// NewSANs compiles the typed and the deprecated matchers of m.
func NewSANs(m *tlsv3.CertificateValidationContext, r config.Report) []SAN {
	sans := make([]SAN, 0, len(m.GetMatchTypedSubjectAltNames())+len(m.GetMatchSubjectAltNames()))
	for i, typed := range m.GetMatchTypedSubjectAltNames() {
		sans = append(sans, NewSAN(typed, r.Index("match_typed_subject_alt_names", i)))
	}
	for i, legacy := range m.GetMatchSubjectAltNames() {
		sans = append(sans, SAN{matcher: match.NewString(legacy, r.Index("match_subject_alt_names", i)), typ: anyType})
	}
	return sans
}

// matchSANs reports whether a matcher accepts a name of the leaf. Typed matchers displace the deprecated ones.
//
// Under the SPIFFE validator only the URI counts. It alone is bound to a trust domain, while the authority of any domain
// could write another's identity into a name of another kind.
func matchSANs(sans []SAN, leaf *x509.Certificate, onlyURI bool) bool {
	typed := slices.ContainsFunc(sans, func(s SAN) bool { return s.typ != anyType })
	return slices.ContainsFunc(sans, func(s SAN) bool {
		switch {
		case typed && s.typ == anyType:
			return false
		case onlyURI:
			return s.matchesURI(leaf)
		}
		return s.Matches(leaf)
	})
}

func (s SAN) is(typ tlsv3.SubjectAltNameMatcher_SanType) bool {
	return s.typ == typ || s.typ == anyType
}

// Matches reports whether s accepts one of the leaf's names.
func (s SAN) Matches(leaf *x509.Certificate) bool {
	if s.oid != nil {
		return slices.ContainsFunc(identity.OtherNames(leaf), func(name identity.OtherName) bool {
			return name.OID.Equal(*s.oid) && s.matcher.Match(name.Value)
		})
	}
	return s.matchesURI(leaf) ||
		s.is(tlsv3.SubjectAltNameMatcher_DNS) && slices.ContainsFunc(identity.DNSNames(leaf), s.matchesDNS) ||
		s.is(tlsv3.SubjectAltNameMatcher_EMAIL) && slices.ContainsFunc(identity.Emails(leaf), s.matcher.Match) ||
		s.is(tlsv3.SubjectAltNameMatcher_IP_ADDRESS) && slices.ContainsFunc(identity.IPs(leaf), s.matcher.Match)
}

func (s SAN) matchesURI(leaf *x509.Certificate) bool {
	return s.is(tlsv3.SubjectAltNameMatcher_URI) && slices.ContainsFunc(identity.URIs(leaf), s.matcher.Match)
}

// matchesDNS lets a wildcard in the certificate cover an exact matcher's name, by RFC 6125, 6.4.3: there is one, in the
// first label, and that label is not an internationalized one.
func (s SAN) matchesDNS(pattern string) bool {
	name, exact := s.matcher.Exact()
	if !exact {
		return s.matcher.Match(pattern)
	}
	name, pattern = strings.ToLower(name), strings.ToLower(pattern)
	if name == pattern {
		return true
	}
	label, domain, _ := strings.Cut(name, ".")
	wildLabel, wildDomain, _ := strings.Cut(pattern, ".")
	before, after, wild := strings.Cut(wildLabel, "*")
	if !wild || strings.Count(pattern, "*") > 1 || strings.HasPrefix(pattern, "xn--") || domain == "" || domain != wildDomain {
		return false
	}
	rest, starts := strings.CutPrefix(label, before)
	return label != "" && starts && strings.HasSuffix(rest, after)
}
