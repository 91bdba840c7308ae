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

// Authorities yields the certificates of the SPIFFE trust domains, by name, and then those of trusted_ca.
func (v *Validation) Authorities(yield func(Authority) bool) {
	all := func(certs []*x509.Certificate, path string) bool {
		return !slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return !yield(Authority{c, path}) })
	}
	if domains := v.spiffe.get(); domains != nil {
		path := ""
		if len(v.spiffe.sources) == 1 {
			path = v.spiffe.path()
		}
		for _, name := range slices.Sorted(maps.Keys(*domains)) {
			if !all((*domains)[name].certs, path) {
				return
			}
		}
	}
	if t := v.trust.get(); t != nil && t.authorities != nil {
		all(t.certs, v.trust.path())
	}
}

// path names the file of the first source, if that is one.
func (v *rotating[T]) path() string {
	if v == nil || len(v.sources) == 0 {
		return ""
	}
	return v.sources[0].data.GetFilename()
}
