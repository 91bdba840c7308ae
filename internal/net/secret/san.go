package secret

import (
	"crypto/x509"
	"net"
	"net/url"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// anyType is the type of the matchers in the deprecated match_subject_alt_names.
const anyType = tlsv3.SubjectAltNameMatcher_SAN_TYPE_UNSPECIFIED

// SAN is a matcher of subject alternative names.
type SAN struct {
	matcher match.String
	typ     tlsv3.SubjectAltNameMatcher_SanType
}

// NewSANs compiles the typed and the deprecated matchers of m.
func NewSANs(m *tlsv3.CertificateValidationContext, r config.Report) []SAN {
	sans := make([]SAN, 0, len(m.GetMatchTypedSubjectAltNames())+len(m.GetMatchSubjectAltNames()))
	for i, typed := range m.GetMatchTypedSubjectAltNames() {
		at := r.Index("match_typed_subject_alt_names", i)
		if typed.GetSanType() == tlsv3.SubjectAltNameMatcher_OTHER_NAME {
			at.Unsupported("san_type", "OTHER_NAME")
		}
		sans = append(sans, SAN{match.NewString(typed.GetMatcher(), at.At("matcher")), typed.GetSanType()})
	}
	for i, legacy := range m.GetMatchSubjectAltNames() {
		sans = append(sans, SAN{match.NewString(legacy, r.Index("match_subject_alt_names", i)), anyType})
	}
	return sans
}

// matchSANs reports whether a matcher accepts a name of the leaf. Typed matchers displace the deprecated ones.
func matchSANs(sans []SAN, leaf *x509.Certificate) bool {
	typed := slices.ContainsFunc(sans, func(s SAN) bool { return s.typ != anyType })
	return slices.ContainsFunc(sans, func(s SAN) bool { return typed == (s.typ != anyType) && s.matches(leaf) })
}

func (s SAN) matches(leaf *x509.Certificate) bool {
	is := func(typ tlsv3.SubjectAltNameMatcher_SanType) bool { return s.typ == typ || s.typ == anyType }
	return is(tlsv3.SubjectAltNameMatcher_DNS) && slices.ContainsFunc(leaf.DNSNames, s.matchesDNS) ||
		is(tlsv3.SubjectAltNameMatcher_EMAIL) && slices.ContainsFunc(leaf.EmailAddresses, s.matcher.Match) ||
		is(tlsv3.SubjectAltNameMatcher_URI) && slices.ContainsFunc(leaf.URIs, func(u *url.URL) bool { return s.matcher.Match(u.String()) }) ||
		is(tlsv3.SubjectAltNameMatcher_IP_ADDRESS) && slices.ContainsFunc(leaf.IPAddresses, func(ip net.IP) bool { return s.matcher.Match(ip.String()) })
}

// matchesDNS lets a wildcard in the certificate cover an exact matcher's name.
func (s SAN) matchesDNS(pattern string) bool {
	name, exact := s.matcher.Exact()
	if !exact {
		return s.matcher.Match(pattern)
	}
	if strings.EqualFold(name, pattern) {
		return true
	}
	label, domain, _ := strings.Cut(name, ".")
	wild, ok := strings.CutPrefix(pattern, "*.")
	return ok && label != "" && wild != "" && strings.EqualFold(domain, wild)
}
