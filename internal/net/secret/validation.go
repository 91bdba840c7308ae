package secret

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

// Validation is a validation context: what a peer's certificate must satisfy.
type Validation struct {
	SANs []SAN // one must match, if there are any

	trust        *rotating[trust]
	spiffe       *rotating[trustDomains] // displaces trust
	crls         *rotating[revocations]
	certPins     [][sha256.Size]byte
	keyPins      [][sha256.Size]byte
	maxDepth     *wrapperspb.UInt32Value
	allowExpired bool
	leafCRLOnly  bool
	hideCAs      bool
}

// NewValidation loads m. The result is of use only if nothing was rejected. It may be a part, to be merged with another.
func NewValidation(m *tlsv3.CertificateValidationContext, r config.Report) *Validation {
	v := &Validation{
		SANs:         NewSANs(m, r),
		maxDepth:     m.GetMaxVerifyDepth(),
		allowExpired: m.GetAllowExpiredCertificate(),
		leafCRLOnly:  m.GetOnlyVerifyLeafCertCrl(),
		hideCAs:      m.GetSuppressClientCaList(),
	}
	if m.GetTrustedCa() != nil {
		v.trust = load(r.At("trusted_ca"), parseTrust, source{"", m.GetTrustedCa()})
	}
	if m.GetCrl() != nil {
		v.crls = load(r.At("crl"), parseRevocations, source{"", m.GetCrl()})
	}
	if m.GetCustomValidatorConfig() != nil {
		v.spiffe = loadSPIFFE(m.GetCustomValidatorConfig(), r.At("custom_validator_config"))
	}
	v.keyPins = parsePins(m.GetVerifyCertificateSpki(), base64.StdEncoding.DecodeString, r, "verify_certificate_spki")
	v.certPins = parsePins(m.GetVerifyCertificateHash(), func(s string) ([]byte, error) {
		return hex.DecodeString(strings.ReplaceAll(s, ":", ""))
	}, r, "verify_certificate_hash")
	return v
}

func parsePins(texts []string, decode func(string) ([]byte, error), r config.Report, field string) (pins [][sha256.Size]byte) {
	for i, text := range texts {
		if sum, err := decode(text); err != nil || len(sum) != sha256.Size {
			r.Index(field, i).Invalid("", "not a SHA-256 hash")
		} else {
			pins = append(pins, [sha256.Size]byte(sum))
		}
	}
	return pins
}

// Merge returns v overlaid with other, as protobuf merges: lists are joined and other's single fields win.
func (v Validation) Merge(other *Validation) Validation {
	return Validation{
		SANs:         slices.Concat(v.SANs, other.SANs),
		trust:        cmp.Or(other.trust, v.trust),
		spiffe:       cmp.Or(other.spiffe, v.spiffe),
		crls:         cmp.Or(other.crls, v.crls),
		certPins:     slices.Concat(v.certPins, other.certPins),
		keyPins:      slices.Concat(v.keyPins, other.keyPins),
		maxDepth:     cmp.Or(other.maxDepth, v.maxDepth),
		allowExpired: v.allowExpired || other.allowExpired,
		leafCRLOnly:  v.leafCRLOnly || other.leafCRLOnly,
		hideCAs:      v.hideCAs || other.hideCAs,
	}
}

// FilesPresent reports whether every file that v was read from still exists.
func (v Validation) FilesPresent() bool {
	return v.trust.present() && v.spiffe.present() && v.crls.present()
}

// HasAuthority reports whether v verifies chains, without which a name in a certificate proves nothing.
func (v Validation) HasAuthority() bool { return v.trust != nil || v.spiffe != nil }

func (v Validation) hasPins() bool { return len(v.certPins)+len(v.keyPins) > 0 }

// Empty reports whether v asks nothing of a peer.
func (v Validation) Empty() bool { return !v.HasAuthority() && !v.NeedsCertificate() && v.crls == nil }

// NeedsCertificate reports whether v asks for an identity, which a client without a certificate cannot have.
func (v Validation) NeedsCertificate() bool { return len(v.SANs) > 0 || v.hasPins() || v.spiffe != nil }

// Complete says why v cannot verify any peer, or returns nil.
func (v Validation) Complete() error {
	switch {
	case v.HasAuthority():
		return nil
	case len(v.SANs) > 0:
		return errors.New("subject alternative names cannot be verified without trusted_ca")
	case v.crls != nil:
		return errors.New("crl needs trusted_ca")
	case !v.hasPins():
		return errors.New("the validation context has no trusted_ca and no pins")
	}
	return nil
}

// ClientCAs returns the authorities that a server names when it asks for a certificate, or nil.
func (v Validation) ClientCAs() *x509.CertPool {
	const maxListBytes = 32 << 10 // the handshake message has room for 64 KiB
	t := v.trust.get()
	if t == nil || v.spiffe != nil || v.hideCAs {
		return nil
	}
	size := 0
	for _, c := range t.certs {
		size += 2 + len(c.RawSubject)
	}
	if size > maxListBytes {
		return nil
	}
	return t.pool
}

// Verify checks the certificates that a peer presented, leaf first. An incomplete v accepts none.
func (v Validation) Verify(presented []*x509.Certificate, usage x509.ExtKeyUsage) error {
	if err := v.Complete(); err != nil {
		return err
	}
	if len(presented) == 0 {
		return errors.New("the peer presented no certificate")
	}
	leaf := presented[0]
	if v.HasAuthority() {
		if err := v.verifyChain(presented, usage); err != nil {
			return err
		}
	}
	if len(v.SANs) > 0 && !matchSANs(v.SANs, leaf) {
		return fmt.Errorf("no subject alternative name matches: the certificate has %q, %q and %q", leaf.DNSNames, leaf.URIs, leaf.IPAddresses)
	}
	if v.hasPins() && !slices.Contains(v.certPins, sha256.Sum256(leaf.Raw)) &&
		!slices.Contains(v.keyPins, sha256.Sum256(leaf.RawSubjectPublicKeyInfo)) {
		return errors.New("the certificate matches no pin")
	}
	return nil
}

func (v Validation) verifyChain(presented []*x509.Certificate, usage x509.ExtKeyUsage) (err error) {
	var roots *authorities
	var crls revocations
	if v.spiffe != nil {
		if roots, err = v.spiffe.get().of(presented[0]); err != nil {
			return err
		}
	} else {
		t := v.trust.get()
		roots, crls = t.authorities, t.crls
	}
	if v.crls != nil {
		crls = slices.Concat(crls, *v.crls.get())
	}
	if v.allowExpired {
		presented, roots = timeless(presented), newAuthorities(timeless(roots.certs))
	}
	chains, err := presented[0].Verify(x509.VerifyOptions{
		Roots:         roots.pool,
		Intermediates: newAuthorities(presented[1:]).pool,
		KeyUsages:     []x509.ExtKeyUsage{usage},
	})
	for _, chain := range chains {
		if err = v.checkChain(chain, roots, crls); err == nil {
			break
		}
	}
	return err
}

// checkChain applies the depth limit and the revocation lists to a chain that ends in a trust anchor.
func (v Validation) checkChain(chain []*x509.Certificate, roots *authorities, crls revocations) error {
	if v.maxDepth != nil && len(chain)-1 > int(v.maxDepth.GetValue()) {
		return fmt.Errorf("the chain has %d authorities, more than max_verify_depth", len(chain)-1)
	}
	if crls == nil {
		return nil
	}
	// An anchor may be an intermediate that a root beside it has revoked.
	for range roots.certs {
		last := chain[len(chain)-1]
		i := slices.IndexFunc(roots.certs, func(c *x509.Certificate) bool {
			return string(c.RawSubject) == string(last.RawIssuer) && !slices.ContainsFunc(chain, c.Equal) && last.CheckSignatureFrom(c) == nil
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
