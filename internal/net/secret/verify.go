package secret

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hearth/hearth/identity"
)

// The reasons for which a certificate with a good chain is refused.
var (
	ErrName = errors.New("no subject alternative name matches")
	ErrPin  = errors.New("the certificate matches no pin")
)

// Verify checks the certificates that a peer presented, leaf first. An incomplete v accepts none. It gives the verdict
// also where [Validation.AcceptsUntrusted] would let the peer in.
func (v Validation) Verify(presented []*x509.Certificate, usage x509.ExtKeyUsage) error {
	_, err := v.VerifiedChain(presented, usage)
	return err
}

// VerifiedChain is [Validation.Verify], and also returns the chain up to the trust anchor. A leaf that is only pinned
// stands alone in it.
func (v Validation) VerifiedChain(presented []*x509.Certificate, usage x509.ExtKeyUsage) (chain []*x509.Certificate, err error) {
	if err := cmp.Or(v.Complete(), v.closure()); err != nil {
		return nil, err
	}
	if len(presented) == 0 {
		return nil, errors.New("the peer presented no certificate")
	}
	leaf := presented[0]
	switch {
	case v.HasAuthority():
		chain, err = v.verifyChain(presented, usage)
	case v.hasPins():
		chain = presented[:1:1]
	default:
		err = errNothingToGoBy
	}
	if err != nil {
		return nil, err
	}
	if len(v.SANs) > 0 && !matchSANs(v.SANs, leaf, v.spiffe != nil) {
		names := slices.Concat(identity.DNSNames(leaf), identity.URIs(leaf), identity.IPs(leaf), identity.Emails(leaf))
		return nil, fmt.Errorf("%w: the certificate has %q", ErrName, names)
	}
	if v.hasPins() && !slices.Contains(v.certPins, sha256.Sum256(leaf.Raw)) &&
		!slices.Contains(v.keyPins, sha256.Sum256(leaf.RawSubjectPublicKeyInfo)) {
		return nil, ErrPin
	}
	return chain, nil
}

var oidKeyUsage = asn1.ObjectIdentifier{2, 5, 29, 15}

// CheckKeyUsage refuses a certificate that limits its key to uses other than the wanted ones. Go does not look at that.
func CheckKeyUsage(leaf *x509.Certificate, anyOf x509.KeyUsage) error {
	limited := slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oidKeyUsage) })
	if limited && leaf.KeyUsage&anyOf == 0 {
		return errors.New("the certificate's key usage does not allow this use in TLS")
	}
	return nil
}

func (v Validation) verifyChain(presented []*x509.Certificate, usage x509.ExtKeyUsage) ([]*x509.Certificate, error) {
	wanted := x509.KeyUsageDigitalSignature | x509.KeyUsageKeyAgreement
	if usage != x509.ExtKeyUsageClientAuth {
		wanted |= x509.KeyUsageKeyEncipherment
	}
	roots, crls, err := v.anchors(presented[0])
	if err != nil {
		return nil, err
	}
	pool, candidates := roots.pool, presented
	if v.allowExpired {
		pool, candidates = newAuthorities(timeless(roots.certs)).pool, timeless(presented)
	}
	chains, err := candidates[0].Verify(x509.VerifyOptions{
		Roots:         pool,
		Intermediates: newAuthorities(candidates[1:]).pool,
		KeyUsages:     []x509.ExtKeyUsage{usage},
	})
	for _, chain := range chains {
		err = v.checkChain(chain, roots, crls, usage)
		if err == nil {
			if v.allowExpired {
				chain = originals(chain, slices.Concat(presented, roots.certs))
			}
			return chain, CheckKeyUsage(presented[0], wanted)
		}
	}
	return nil, err
}

// anchors returns the current authorities and revocation lists for a leaf.
func (v Validation) anchors(leaf *x509.Certificate) (roots *authorities, crls revocations, err error) {
	if v.spiffe != nil {
		roots, err = v.spiffe.get().of(leaf)
	} else {
		t := v.trust.get()
		roots, crls = t.authorities, t.crls
	}
	if v.crls != nil {
		crls = slices.Concat(crls, *v.crls.get())
	}
	return roots, crls, err
}

// checkChain applies the depth limit, the trust settings and the revocation lists to a chain that ends in a trust anchor.
func (v Validation) checkChain(chain []*x509.Certificate, roots *authorities, crls revocations, usage x509.ExtKeyUsage) error {
	if v.maxDepth != nil && len(chain)-1 > int(v.maxDepth.GetValue()) {
		return fmt.Errorf("the chain has %d authorities, more than max_verify_depth", len(chain)-1)
	}
	for _, c := range chain {
		if !roots.settings[string(c.Raw)].allow(usage) {
			return fmt.Errorf("the trust settings of %q exclude this use", identity.Subject(c))
		}
	}
	if crls == nil {
		return nil
	}
	// An anchor may be an intermediate that a root beside it has revoked.
	for range roots.certs {
		last := chain[len(chain)-1]
		i := slices.IndexFunc(roots.certs, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, last.RawIssuer) && !slices.ContainsFunc(chain, c.Equal) && last.CheckSignatureFrom(c) == nil
		})
		if i < 0 {
			break
		}
		chain = append(slices.Clip(chain), roots.certs[i])
	}
	for i, issuer := range chain[1:] {
		if err := crls.check(chain[i], issuer, v.allowExpired); err != nil || v.leafCRLOnly {
			return err
		}
	}
	return nil
}

// timeless returns copies that are valid now. Signatures cover the raw bytes, so they still hold.
func timeless(certs []*x509.Certificate) []*x509.Certificate {
	copies := make([]*x509.Certificate, len(certs))
	for i, c := range certs {
		copies[i] = new(*c)
		copies[i].NotBefore, copies[i].NotAfter = time.Time{}, time.Now().Add(time.Hour)
	}
	return copies
}

// originals undoes [timeless].
func originals(copies, among []*x509.Certificate) []*x509.Certificate {
	for i, c := range copies {
		copies[i] = among[slices.IndexFunc(among, c.Equal)]
	}
	return copies
}
