package secret

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

var errNothingToGoBy = errors.New("the validation context has no trusted_ca and no pins")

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
	untrustedOK  bool
}

// NewValidation loads m. The result is of use only if nothing was rejected. It may be a part, to be merged with another.
func NewValidation(m *tlsv3.CertificateValidationContext, r config.Report) *Validation {
	v := &Validation{
		SANs:         NewSANs(m, r),
		maxDepth:     m.GetMaxVerifyDepth(),
		allowExpired: m.GetAllowExpiredCertificate(),
		leafCRLOnly:  m.GetOnlyVerifyLeafCertCrl(),
		hideCAs:      m.GetSuppressClientCaList(),
		untrustedOK:  m.GetTrustChainVerification() == tlsv3.CertificateValidationContext_ACCEPT_UNTRUSTED,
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
	v.trust.watch(r)
	v.crls.watch(r)
	v.spiffe.watch(r)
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
		untrustedOK:  v.untrustedOK || other.untrustedOK,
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
func (v Validation) Empty() bool {
	return !v.HasAuthority() && len(v.SANs) == 0 && !v.hasPins() && v.crls == nil && !v.untrustedOK
}

// AcceptsUntrusted reports whether a handshake goes on with a peer that v cannot verify. As in Envoy, the SPIFFE validator
// does not know that setting.
func (v Validation) AcceptsUntrusted() bool { return v.untrustedOK && v.spiffe == nil }

// NeedsCertificate reports whether v asks for an identity, which a client without a certificate cannot have.
func (v Validation) NeedsCertificate() bool {
	return !v.AcceptsUntrusted() && (len(v.SANs) > 0 || v.hasPins() || v.spiffe != nil)
}

// Complete says why v is of no use, or returns nil.
func (v Validation) Complete() error {
	switch {
	case v.HasAuthority():
		return nil
	case len(v.SANs) > 0:
		return errors.New("subject alternative names cannot be verified without trusted_ca")
	case v.crls != nil:
		return errors.New("crl needs trusted_ca")
	case !v.hasPins() && !v.untrustedOK:
		return errNothingToGoBy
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
