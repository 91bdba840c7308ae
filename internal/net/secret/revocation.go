package secret

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"

	"github.com/hearth/hearth/identity"
)

// revocations is a set of revocation lists, which count as in RFC 5280, 6.3.
type revocations []*revocationList

type revocationList struct {
	*x509.RevocationList
	revoked map[string]bool // by serial number, in hexadecimal
	scope   scope
	signer  atomic.Pointer[x509.Certificate] // the last issuer whose signature held, since a long list is slow to hash
}

// scope is which of its issuer's certificates a list speaks for.
type scope struct {
	partial         bool // none: the list is a delta, is for some reasons only, or has an extension that is not understood
	onlyLeaves      bool
	onlyAuthorities bool
	points          []string // if there are any, only those that name one of these distribution points
}

var (
	oidDeltaIndicator           = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidIssuingDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
	oidDistributionPoints       = asn1.ObjectIdentifier{2, 5, 29, 31}
	oidAuthorityKeyID           = asn1.ObjectIdentifier{2, 5, 29, 35}
)

// reasonRemoveFromCRL marks an entry of a delta list that takes back a hold.
const reasonRemoveFromCRL = 8

func parseRevocations(contents [][]byte) (*revocations, error) {
	found, err := someBlocks(contents[0], revocationLabels)
	if err != nil {
		return nil, err
	}
	lists, err := newRevocations(found)
	return &lists, err
}

func newRevocations(found []*pem.Block) (lists revocations, err error) {
	for i, block := range found {
		parsed, err := parseAnyVersion(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("revocation list %d: %w", i+1, err)
		}
		list := &revocationList{RevocationList: parsed, revoked: map[string]bool{}, scope: scopeOf(parsed)}
		for _, entry := range parsed.RevokedCertificateEntries {
			if entry.ReasonCode != reasonRemoveFromCRL {
				list.revoked[entry.SerialNumber.Text(16)] = true
			}
		}
		parsed.RevokedCertificateEntries, parsed.RevokedCertificates = nil, nil //nolint:staticcheck // only to free it
		lists = append(lists, list)
	}
	return lists, nil
}

// parseAnyVersion also reads version 1, which Go does not. That is version 2 without the field that says so.
func parseAnyVersion(der []byte) (*x509.RevocationList, error) {
	var outer, signed, fields cryptobyte.String
	input := cryptobyte.String(der)
	if !input.ReadASN1(&outer, tags.SEQUENCE) || !outer.ReadASN1Element(&signed, tags.SEQUENCE) {
		return x509.ParseRevocationList(der)
	}
	if body := signed; !body.ReadASN1(&fields, tags.SEQUENCE) || fields.PeekASN1Tag(tags.INTEGER) {
		return x509.ParseRevocationList(der)
	}
	var b cryptobyte.Builder
	b.AddASN1(tags.SEQUENCE, func(b *cryptobyte.Builder) {
		b.AddASN1(tags.SEQUENCE, func(b *cryptobyte.Builder) {
			b.AddASN1Int64(1)
			b.AddBytes(fields)
		})
		b.AddBytes(outer)
	})
	upgraded, err := b.Bytes()
	if err != nil {
		return nil, err
	}
	list, err := x509.ParseRevocationList(upgraded)
	if err != nil {
		return nil, err
	}
	list.RawTBSRevocationList = signed
	return list, nil
}

func scopeOf(list *x509.RevocationList) (s scope) {
	for _, e := range list.Extensions {
		switch {
		case e.Id.Equal(oidIssuingDistributionPoint):
			s.narrow(e.Value)
		case e.Id.Equal(oidDeltaIndicator), e.Critical && !e.Id.Equal(oidAuthorityKeyID):
			s.partial = true
		}
	}
	for _, entry := range list.RevokedCertificateEntries {
		if slices.ContainsFunc(entry.Extensions, func(e pkix.Extension) bool { return e.Critical }) {
			s.partial = true
		}
	}
	return s
}

// distributionPoint is the field that a DistributionPoint and an IssuingDistributionPoint begin with.
type distributionPoint struct {
	FullName []asn1.RawValue `asn1:"optional,tag:0"`
	Relative asn1.RawValue   `asn1:"optional,tag:1"`
}

// narrow applies an IssuingDistributionPoint.
func (s *scope) narrow(der []byte) {
	var point struct {
		Name            distributionPoint `asn1:"optional,tag:0"`
		OnlyLeaves      bool              `asn1:"optional,tag:1"`
		OnlyAuthorities bool              `asn1:"optional,tag:2"`
		OnlySomeReasons asn1.RawValue     `asn1:"optional,tag:3"`
		Indirect        bool              `asn1:"optional,tag:4"`
		OnlyAttributes  bool              `asn1:"optional,tag:5"`
	}
	_, err := asn1.Unmarshal(der, &point)
	if err != nil || point.Name.Relative.FullBytes != nil || point.OnlySomeReasons.FullBytes != nil || point.Indirect || point.OnlyAttributes {
		s.partial = true
	}
	s.onlyLeaves, s.onlyAuthorities = point.OnlyLeaves, point.OnlyAuthorities
	for _, name := range point.Name.FullName {
		s.points = append(s.points, string(name.FullBytes))
	}
}

func (s scope) covers(cert *x509.Certificate) bool {
	if s.partial || s.onlyLeaves && cert.IsCA || s.onlyAuthorities && !cert.IsCA {
		return false
	}
	return s.points == nil || slices.ContainsFunc(pointsOf(cert), func(name asn1.RawValue) bool {
		return slices.Contains(s.points, string(name.FullBytes))
	})
}

// pointsOf returns the names of a certificate's distribution points, of every kind. Go keeps only the URIs.
func pointsOf(cert *x509.Certificate) (names []asn1.RawValue) {
	for _, e := range cert.Extensions {
		var points []struct {
			Name distributionPoint `asn1:"optional,tag:0"`
		}
		if !e.Id.Equal(oidDistributionPoints) {
			continue
		}
		if _, err := asn1.Unmarshal(e.Value, &points); err != nil {
			return nil
		}
		for _, p := range points {
			names = append(names, p.Name.FullName...)
		}
	}
	return names
}

func (l *revocationList) signedBy(issuer *x509.Certificate) bool {
	if issuer.Equal(l.signer.Load()) {
		return true
	}
	if l.CheckSignatureFrom(issuer) != nil {
		return false
	}
	l.signer.Store(issuer)
	return true
}

func (l *revocationList) current(now time.Time) bool {
	return !now.Before(l.ThisUpdate) && (l.NextUpdate.IsZero() || now.Before(l.NextUpdate))
}

// check demands that the issuer has a current list that covers the certificate, and that none of its lists revokes it.
func (lists revocations) check(cert, issuer *x509.Certificate, allowExpired bool) error {
	now, serial, covered := time.Now(), cert.SerialNumber.Text(16), false
	for _, list := range lists {
		if !bytes.Equal(list.RawIssuer, cert.RawIssuer) || !list.signedBy(issuer) {
			continue
		}
		if list.revoked[serial] {
			return fmt.Errorf("certificate %q is revoked", identity.Subject(cert))
		}
		covered = covered || list.scope.covers(cert) && (allowExpired || list.current(now))
	}
	if !covered {
		return fmt.Errorf("no valid revocation list from %q covers %q", identity.Subject(issuer), identity.Subject(cert))
	}
	return nil
}
