package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"math"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// credentials lists those of the listeners and clusters.
func (s *Server) credentials() []tlsconf.Description {
	all := s.listeners.Credentials()
	for _, name := range s.Clusters() {
		own, _ := s.upstream.Credentials(name) // one that lacks a secret has nothing to show
		all = append(all, own...)
	}
	return all
}

// fingerprint is the same for sockets that have the same certificates.
func fingerprint(d tlsconf.Description) string {
	sum := sha256.New()
	for _, c := range d.Leaves {
		sum.Write(c.Signature)
	}
	sum.Write([]byte{0})
	if d.Authorities != nil {
		for a := range d.Authorities {
			sum.Write(a.Signature)
		}
	}
	return string(sum.Sum(nil))
}

func (b backend) Certificates() *adminv3.Certificates {
	list, seen := new(adminv3.Certificates), map[string]bool{}
	for _, d := range b.s.credentials() {
		key := fingerprint(d)
		if seen[key] {
			continue
		}
		seen[key] = true
		entry := new(adminv3.Certificate)
		for i, c := range d.Leaves {
			entry.CertChain = append(entry.CertChain, certificateDetails(c, d.LeafPaths[i]))
		}
		if d.Authorities != nil {
			for a := range d.Authorities {
				entry.CaCert = append(entry.CaCert, certificateDetails(a.Certificate, a.Path))
			}
		}
		list.Certificates = append(list.Certificates, entry)
	}
	return list
}

func certificateDetails(c *x509.Certificate, path string) *adminv3.CertificateDetails {
	d := &adminv3.CertificateDetails{
		Path: cmp.Or(path, "<inline>"), SerialNumber: c.SerialNumber.Text(16), DaysUntilExpiration: daysLeft(c),
		ValidFrom: timestamppb.New(c.NotBefore), ExpirationTime: timestamppb.New(c.NotAfter),
	}
	for _, name := range identity.DNSNames(c) {
		d.SubjectAltNames = append(d.SubjectAltNames, &adminv3.SubjectAlternateName{Name: &adminv3.SubjectAlternateName_Dns{Dns: name}})
	}
	for _, uri := range identity.URIs(c) {
		d.SubjectAltNames = append(d.SubjectAltNames, &adminv3.SubjectAlternateName{Name: &adminv3.SubjectAlternateName_Uri{Uri: uri}})
	}
	for _, ip := range identity.IPs(c) {
		d.SubjectAltNames = append(d.SubjectAltNames, &adminv3.SubjectAlternateName{Name: &adminv3.SubjectAlternateName_IpAddress{IpAddress: ip}})
	}
	return d
}

// daysLeft counts whole days, and is 0 for a certificate that has expired.
func daysLeft(c *x509.Certificate) uint64 {
	return uint64(max(c.NotAfter.Unix()-time.Now().Unix(), 0) / (24 * 60 * 60))
}

// daysUntilFirstExpiry is the largest 32-bit number if there is no certificate.
func (s *Server) daysUntilFirstExpiry() uint64 {
	days := uint64(math.MaxUint32)
	for _, d := range s.credentials() {
		for _, c := range d.Leaves {
			days = min(days, daysLeft(c))
		}
		if next := d.NextAuthority(); next != nil {
			days = min(days, daysLeft(next))
		}
	}
	return days
}
