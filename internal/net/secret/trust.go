package secret

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"slices"
)

// authorities is a set of trust anchors.
type authorities struct {
	certs    []*x509.Certificate
	pool     *x509.CertPool
	settings map[string]trustSettings // by the encoding of the certificate
}

func newAuthorities(certs []*x509.Certificate) *authorities {
	a := &authorities{certs: certs, pool: x509.NewCertPool()}
	for _, c := range certs {
		a.pool.AddCert(c)
	}
	return a
}

// trustSettings is the start of what OpenSSL appends to a TRUSTED CERTIFICATE. System bundles mark in this way the
// authorities that are only for mail, and those that must not be trusted at all.
type trustSettings struct {
	Trusted  []asn1.ObjectIdentifier `asn1:"optional"`
	Rejected []asn1.ObjectIdentifier `asn1:"optional,tag:0"`
}

var usageOIDs = map[x509.ExtKeyUsage]asn1.ObjectIdentifier{
	x509.ExtKeyUsageAny:        {2, 5, 29, 37, 0},
	x509.ExtKeyUsageServerAuth: {1, 3, 6, 1, 5, 5, 7, 3, 1},
	x509.ExtKeyUsageClientAuth: {1, 3, 6, 1, 5, 5, 7, 3, 2},
}

func (s trustSettings) allow(usage x509.ExtKeyUsage) bool {
	covers := func(oid asn1.ObjectIdentifier) bool {
		return oid.Equal(usageOIDs[usage]) || oid.Equal(usageOIDs[x509.ExtKeyUsageAny])
	}
	return !slices.ContainsFunc(s.Rejected, covers) && (len(s.Trusted) == 0 || slices.ContainsFunc(s.Trusted, covers))
}

// trust is the contents of trusted_ca, which may hold revocation lists beside the certificates.
type trust struct {
	*authorities
	crls revocations
}

func parseTrust(contents [][]byte) (*trust, error) {
	found, err := someBlocks(contents[0], certificateLabels)
	var certs []*x509.Certificate
	settings := map[string]trustSettings{}
	for _, block := range found {
		der, appended := certificateDER(block)
		var c *x509.Certificate
		c, err = x509.ParseCertificate(der)
		if err != nil { // System bundles hold old roots that Go refuses. Leaving one out can only deny a peer.
			continue
		}
		certs = append(certs, c)
		if len(appended) > 0 {
			var s trustSettings
			if _, err := asn1.Unmarshal(appended, &s); err != nil {
				return nil, errors.New("the trust settings of a TRUSTED CERTIFICATE are damaged")
			}
			settings[string(der)] = s
		}
	}
	if certs == nil {
		return nil, err
	}
	t := &trust{authorities: newAuthorities(certs)}
	t.settings = settings
	lists, err := blocks(contents[0], revocationLabels)
	if err != nil {
		return nil, err
	}
	t.crls, err = newRevocations(lists)
	return t, err
}
