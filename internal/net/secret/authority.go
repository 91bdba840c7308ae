package secret

import (
	"crypto/x509"
	"maps"
	"slices"
)

// Authority is a trusted certificate, with the file that it is from. Path is empty for one that is inline.
type Authority struct {
	*x509.Certificate
	Path string
}

// FirstAuthority returns the first certificate of trusted_ca, which is the one that Envoy reports, or that of the first SPIFFE
// trust domain by name. It returns the zero value if there is none.
func (v *Validation) FirstAuthority() Authority {
	if domains := v.spiffe.get(); domains != nil {
		for _, name := range slices.Sorted(maps.Keys(*domains)) {
			if certs := (*domains)[name].certs; len(certs) > 0 {
				first := Authority{Certificate: certs[0]}
				if len(v.spiffe.sources) == 1 {
					first.Path = v.spiffe.path()
				}
				return first
			}
		}
	}
	if t := v.trust.get(); t != nil && t.authorities != nil && len(t.certs) > 0 {
		return Authority{t.certs[0], v.trust.path()}
	}
	return Authority{}
}

// path names the file of the first source, if that is one.
func (v *rotating[T]) path() string {
	if v == nil || len(v.sources) == 0 {
		return ""
	}
	return v.sources[0].GetFilename()
}
