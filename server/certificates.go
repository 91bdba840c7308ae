package server

import (
	"cmp"
	"crypto/x509"
	"math"
	"slices"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// credentials lists those of the listeners and clusters. Sockets that have the same ones count once.
func (s *Server) credentials() []tlsconf.Description {
	all := s.listeners.Credentials()
	for _, name := range s.Clusters() {
		own, _ := s.upstream.Credentials(name) // one that lacks a secret has nothing to show
		all = append(all, own...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(d tlsconf.Description) bool {
		var key []byte
		for _, c := range d.Leaves {
			key = append(key, c.Signature...)
		}
		if d.Authority != nil {
			key = append(append(key, 0), d.Authority.Signature...)
		}
		repeated := seen[string(key)]
		seen[string(key)] = true
		return repeated
	})
}

func (b backend) Certificates() *adminv3.Certificates {
	list := new(adminv3.Certificates)
	for _, d := range b.credentials() {
		entry := new(adminv3.Certificate)
		for i, c := range d.Leaves {
			entry.CertChain = append(entry.CertChain, certificateDetails(c, d.LeafPaths[i]))
		}
		if d.Authority != nil {
			entry.CaCert = append(entry.CaCert, certificateDetails(d.Authority, d.AuthorityPath))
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
		if d.Authority != nil {
			days = min(days, daysLeft(d.Authority))
		}
	}
	return days
}
