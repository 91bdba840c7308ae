package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// agent does what a mesh's agent does beside each workload: it writes certificates, and the bootstrap that names them.
type agent struct {
	dir, controlPlane string
	ca                *x509.Certificate
	caKey             ed25519.PrivateKey
}

func newAgent(dir, controlPlane string) (a *agent, err error) {
	a = &agent{dir: dir, controlPlane: controlPlane}
	a.ca, a.caKey, err = a.issue("ca", &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a, err
}

// issue writes NAME.crt and NAME.key. The first certificate signs itself.
func (a *agent) issue(name string, template *x509.Certificate) (*x509.Certificate, ed25519.PrivateKey, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	template.Subject, template.NotBefore, template.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	parent, signer := a.ca, a.caKey
	if parent == nil {
		parent, signer = template, key
	}
	der, certErr := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	cert, err := x509.ParseCertificate(der)
	return cert, key, errors.Join(certErr, keyErr, err,
		os.WriteFile(filepath.Join(a.dir, name+".crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600),
		os.WriteFile(filepath.Join(a.dir, name+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
}

// enrol returns the path of a workload's bootstrap, which is in gRPC's format.
func (a *agent) enrol(name string) (string, error) {
	if _, _, err := a.issue(name, &x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "example", Path: "/" + name}}}); err != nil {
		return "", err
	}
	base := filepath.Join(a.dir, name)
	return base + ".json", os.WriteFile(base+".json", fmt.Appendf(nil, `{
  "node": {"id": %[1]q, "cluster": "example"},
  "xds_servers": [{"server_uri": %[2]q, "channel_creds": [{"type": "insecure"}]}],
  "server_listener_resource_name_template": "inbound/%%s",
  "certificate_providers": {"default": {"plugin_name": "file_watcher",
    "config": {"certificate_file": %[3]q, "private_key_file": %[4]q, "ca_certificate_file": %[5]q}}}
}`, name, a.controlPlane, base+".crt", base+".key", filepath.Join(a.dir, "ca.crt")), 0o600)
}
