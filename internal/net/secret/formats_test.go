package secret

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/hearth/hearth/internal/test/testcert"
)

func verdict(t *testing.T, context string, peer *testcert.Cert, usage x509.ExtKeyUsage) error {
	t.Helper()
	chain, _ := parseCertificates([]byte(peer.PEM))
	return mustBuild(t, "validation_context {%s}", context).validation.Verify(chain, usage)
}

func TestPEMAsToolsSaveIt(t *testing.T) {
	ca := testcert.NewCA()
	leaf := ca.Intermediate().Issue("a.test")
	for name, save := range map[string]func(string) string{
		"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"marks":           func(s string) string { return strings.ReplaceAll(s, "-----BEGIN", "\uFEFF-----BEGIN") },
		"no last newline": strings.TrimSpace,
		"bag attributes": func(s string) string {
			return strings.ReplaceAll(s, "-----BEGIN", "Bag Attributes\n  name: a\n-----BEGIN")
		},
		"trusted":   func(s string) string { return strings.ReplaceAll(s, " CERTIFICATE-", " TRUSTED CERTIFICATE-") },
		"old label": func(s string) string { return strings.ReplaceAll(s, " CERTIFICATE-", " X509 CERTIFICATE-") },
		"UTF-16": func(s string) string {
			out, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return out
		},
	} {
		pair, err := parsePair([][]byte{[]byte(save(leaf.PEM)), []byte(save(leaf.KeyPEM))})
		if err != nil || !slices.EqualFunc(pair.Certificate, leaf.TLS().Certificate, slices.Equal) {
			t.Errorf("%s: the chain differs: %v", name, err)
		}
		trust, err := parseTrust([][]byte{[]byte(save(ca.PEM + ca.CRL()))})
		if err != nil || len(trust.certs) != 1 || len(trust.crls) != 1 {
			t.Errorf("%s: the authority or its list was lost: %v", name, err)
		}
	}
}

// openssl runs the program in dir, or skips the test.
func openssl(t *testing.T, dir string, files map[string]string, args string) string {
	t.Helper()
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), "openssl", strings.Fields(args)...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("openssl %s: %v", args, err)
	}
	return string(out)
}

func TestTrustSettingsCount(t *testing.T) {
	ca := testcert.NewCA()
	leaf := ca.Issue("a")
	for flags, want := range map[string][2]bool{ // for a server, for a client
		"-setalias a":                    {true, true},
		"-addtrust serverAuth":           {true, false},
		"-addtrust emailProtection":      {false, false},
		"-addreject serverAuth":          {false, true},
		"-addreject anyExtendedKeyUsage": {false, false},
	} {
		trust := inline("trusted_ca", openssl(t, t.TempDir(), map[string]string{"ca": ca.PEM}, "x509 -in ca -trustout "+flags))
		got := [2]bool{verdict(t, trust, leaf, x509.ExtKeyUsageServerAuth) == nil, verdict(t, trust, leaf, x509.ExtKeyUsageClientAuth) == nil}
		if got != want {
			t.Errorf("%s: got %v, want %v", flags, got, want)
		}
	}
}

func TestRevocationListOfVersion1(t *testing.T) {
	ca := testcert.NewCA()
	kept, revoked := ca.Issue("kept"), ca.Issue("revoked")
	list := openssl(t, t.TempDir(), map[string]string{
		"ca": ca.PEM, "key": ca.KeyPEM, "conf": "[ca]\ndefault_ca = c\n[c]\ndatabase = index\ndefault_md = sha256\n",
		"index": fmt.Sprintf("R\t490101000000Z\t200101000000Z\t%X\tunknown\t/CN=a\n", revoked.X509.SerialNumber.Bytes()),
	}, "ca -config conf -cert ca -keyfile key -gencrl -crldays 1")
	block, _ := pem.Decode([]byte(list))
	if _, err := x509.ParseRevocationList(block.Bytes); err == nil {
		t.Log("Go reads this list by itself, so parseAnyVersion may no longer be needed")
	}
	context := inline("trusted_ca", ca.PEM) + inline("crl", list)
	if err := verdict(t, context, kept, x509.ExtKeyUsageClientAuth); err != nil {
		t.Error(err)
	}
	if err := verdict(t, context, revoked, x509.ExtKeyUsageClientAuth); err == nil || !strings.Contains(err.Error(), "is revoked") {
		t.Errorf("got %v", err)
	}
}

func TestScopeOfARevocationList(t *testing.T) {
	ca := testcert.NewCA()
	template := testcert.Template("a")
	template.CRLDistributionPoints = []string{"http://crl/1"}
	leaf := ca.Sign(template, nil)
	list := func(oid asn1.ObjectIdentifier, der string, revoked ...*testcert.Cert) string {
		return ca.ScopedCRL([]pkix.Extension{{Id: oid, Critical: true, Value: []byte(der)}}, revoked...)
	}
	point := func(fields string) string {
		return list(oidIssuingDistributionPoint, "\x30"+string(rune(len(fields)))+fields)
	}
	impostor := testcert.NewCA().Sign(&x509.Certificate{RawSubject: ca.X509.RawSubject, IsCA: true, KeyUsage: x509.KeyUsageCRLSign}, nil)
	const uncovered = "no valid revocation list"
	for name, c := range map[string]struct{ lists, refusal string }{
		"delta alone":        {list(oidDeltaIndicator, "\x02\x01\x01"), uncovered},
		"delta beside base":  {ca.CRL() + list(oidDeltaIndicator, "\x02\x01\x01"), ""},
		"revoked in a delta": {ca.CRL() + list(oidDeltaIndicator, "\x02\x01\x01", leaf), "is revoked"},
		"unknown extension":  {list(asn1.ObjectIdentifier{1, 2, 3}, "\x05\x00"), uncovered},
		"only leaves":        {point("\x81\x01\xff"), ""},
		"only authorities":   {point("\x82\x01\xff"), uncovered},
		"only some reasons":  {point("\x83\x02\x06\x40"), uncovered},
		"indirect":           {point("\x84\x01\xff"), uncovered},
		"its point":          {point("\xa0\x10\xa0\x0e\x86\x0chttp://crl/1"), ""},
		"another point":      {point("\xa0\x10\xa0\x0e\x86\x0chttp://crl/2"), uncovered},
		"another's key":      {impostor.CRL(), uncovered},
	} {
		err := verdict(t, inline("trusted_ca", ca.PEM)+inline("crl", c.lists), leaf, x509.ExtKeyUsageClientAuth)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}

// No list clears a certificate unless its issuer signed it.
func FuzzRevocationList(f *testing.F) {
	ca := testcert.NewCA()
	leaf := ca.Issue("a")
	block, _ := pem.Decode([]byte(ca.ScopedCRL([]pkix.Extension{{Id: oidIssuingDistributionPoint, Value: []byte("\x30\x03\x81\x01\xff")}}, leaf)))
	f.Add(block.Bytes)
	f.Fuzz(func(t *testing.T, der []byte) {
		lists, err := newRevocations([]*pem.Block{{Bytes: der}})
		if err == nil && lists.check(leaf.X509, ca.X509, true) == nil {
			t.Error("a revoked certificate was cleared")
		}
	})
}
