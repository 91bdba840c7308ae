package secret

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

func build(t *testing.T, text string) (*Secret, error) {
	t.Helper()
	var m tlsv3.Secret
	if err := prototext.Unmarshal([]byte(text), &m); err != nil {
		t.Fatal(err)
	}
	wire, _ := proto.Marshal(&m)
	r := config.NewReport(Fields)
	return Decode(wire, r), r.Err()
}

func mustBuild(t *testing.T, format string, args ...any) *Secret {
	t.Helper()
	s, err := build(t, fmt.Sprintf(format, args...))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func inline(field, text string) string { return fmt.Sprintf(" %s {inline_string: %q} ", field, text) }

func TestHolder(t *testing.T) {
	ca := testcert.NewCA()
	leaf := ca.Issue("a.test")
	t.Setenv("TEST_KEY", leaf.KeyPEM)
	h := &NewHolders([]Ref{{Name: "id", Kind: KindCertificate}})[0]
	if _, _, err := h.Get(); !errors.Is(err, ErrAbsent) {
		t.Errorf("an empty holder gave %v", err)
	}
	if err := h.Set(mustBuild(t, `tls_certificate {%s private_key {environment_variable: "TEST_KEY"}}`, inline("certificate_chain", leaf.PEM))); err != nil {
		t.Fatal(err)
	}
	for _, wrong := range []*Secret{nil, mustBuild(t, "validation_context {%s}", inline("trusted_ca", ca.PEM)), mustBuild(t, "generic_secret {}")} {
		if h.Set(wrong) == nil {
			t.Errorf("%v was taken for a certificate", wrong)
		}
	}
	if cert, _, err := h.Get(); err != nil || !cert.Current().Leaf.Equal(leaf.X509) {
		t.Errorf("the certificate was lost: %v", err)
	}
}

func TestRejections(t *testing.T) {
	ca, dir := testcert.NewCA(), t.TempDir()
	leaf := ca.Issue("a.test")
	pair := func(key string) string {
		return "tls_certificate {" + inline("certificate_chain", leaf.PEM) + key + "}"
	}
	keyLine := strings.Split(leaf.KeyPEM, "\n")[2]
	for text, want := range map[string]string{
		``:                                     "a tls_certificate or",
		pair(""):                               "tls_certificate.private_key: a value is required",
		pair(inline("private_key", ca.KeyPEM)): "tls_certificate.private_key: the key is damaged, or is not",
		pair(inline("private_key", leaf.KeyPEM[:200])):                                                                         "tls_certificate.private_key: the key is damaged",
		pair(fmt.Sprintf("private_key {filename: %q}", leaf.KeyPEM)):                                                           "private_key: file [redacted]",
		pair(fmt.Sprintf("private_key {filename: %q}", dir)):                                                                   "not a regular file",
		pair(`private_key {environment_variable: "HEARTH_TEST_UNSET"}`):                                                        "is not set",
		pair(inline("private_key", leaf.KeyPEM) + inline("pkcs12", "x")):                                                       "pkcs12: unsupported",
		"validation_context {" + inline("trusted_ca", leaf.KeyPEM) + "}":                                                       "trusted_ca: no PEM block",
		"validation_context {" + inline("trusted_ca", ca.PEM+leaf.PEM[:200]) + "}":                                             "trusted_ca: a PEM block",
		`validation_context {match_typed_subject_alt_names {san_type: OTHER_NAME oid: "UPN" matcher {exact: "a"}}}`:            "oid: OTHER_NAME needs",
		pair(inline("private_key", string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("a")})))): "the key is encrypted",
		"validation_context {" + inline("trusted_ca", base64.StdEncoding.EncodeToString([]byte(ca.PEM))) + "}":                 "PEM in base64",
		fmt.Sprintf("validation_context {trusted_ca {inline_bytes: %+q}}", ca.X509.Raw):                                        "this is DER",
		`validation_context {verify_certificate_hash: "` + strings.Repeat("z", 64) + `"}`:                                      "verify_certificate_hash[0]: not a",
	} {
		s, err := build(t, text)
		if s != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), keyLine) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	_, err := build(t, pair(fmt.Sprintf("private_key {filename: %q}", filepath.Join(dir, "absent"))))
	if !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), "tls_certificate.private_key: ") {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestFilesRotate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ca, dir := testcert.NewCA(), t.TempDir()
		old, next := ca.Issue("old"), ca.Issue("next")
		write := func(name, text string) string {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			return filepath.Join(dir, name)
		}
		file := func(name, text string) *corev3.DataSource {
			return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: write(name, text)}}
		}
		var log strings.Builder
		env := config.Env{Logger: slog.New(slog.NewTextHandler(&log, nil))}
		c := NewCertificate(&tlsv3.TlsCertificate{CertificateChain: file("cert", old.PEM), PrivateKey: file("key", old.KeyPEM)}, env.NewReport())
		after := func(d time.Duration, want *testcert.Cert) {
			t.Helper()
			time.Sleep(d)
			if got := c.Current().Leaf; !got.Equal(want.X509) {
				t.Errorf("got %v, want %v", got.DNSNames, want.X509.DNSNames)
			}
		}
		write("cert", next.PEM)
		after(time.Second, old) // the key does not match yet
		after(time.Second, old)
		os.Remove(filepath.Join(dir, "key"))
		after(time.Second, old)
		write("key", next.KeyPEM)
		after(time.Second-1, old)
		after(1, next)
		lines := slices.Collect(strings.Lines(log.String()))
		for i, want := range []string{"WARN.*/cert.*is not that of the chain", "WARN.*no such file", "INFO.*can be used again"} {
			if len(lines) != 3 || !regexp.MustCompile(want).MatchString(lines[i]) {
				t.Fatalf("line %d does not match %q:\n%s", i, want, &log)
			}
		}
	})
}

func TestVerify(t *testing.T) {
	ca, other := testcert.NewCA(), testcert.NewCA()
	middle := ca.Intermediate()
	leaf, deep := ca.Issue("*.web.test", "spiffe://mesh/web", "10.0.0.1", "web@test"), middle.Issue("deep")
	edited := func(edit func(*x509.Certificate)) *testcert.Cert {
		template := testcert.Template("spiffe://mesh/web")
		edit(template)
		return ca.Sign(template, nil)
	}
	expired := edited(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) })
	clientOnly := edited(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} })
	signer := edited(func(c *x509.Certificate) { c.IsCA = true })

	trust := inline("trusted_ca", ca.PEM)
	san := func(typ, matcher string) string {
		return "match_typed_subject_alt_names {san_type: " + typ + " matcher {" + matcher + "}}"
	}
	uri := func(text string) asn1.RawValue { return testcert.AltName(6, text) }
	withUPN := ca.IssueRaw(testcert.OtherName(asn1.ObjectIdentifier{1, 2, 3}, "\x0c\x03ann"))
	upn := func(oid string) string {
		return `match_typed_subject_alt_names {san_type: OTHER_NAME oid: "` + oid + `" matcher {exact: "ann"}}`
	}
	keySum := sha256.Sum256(leaf.X509.RawSubjectPublicKeyInfo)
	keyPin := fmt.Sprintf("verify_certificate_spki: %q ", base64.StdEncoding.EncodeToString(keySum[:]))
	certPin := fmt.Sprintf("verify_certificate_hash: %q ", strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(leaf.X509.Raw)), " ", ":"))
	spiffe := func(fields string) string {
		return `custom_validator_config {name: "spiffe" typed_config {[type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.SPIFFECertValidatorConfig] {` + fields + `}}}`
	}
	domains := spiffe(`trust_domains {name: "mesh"` + inline("trust_bundle", ca.PEM) + `} trust_domains {name: "far"` + inline("trust_bundle", other.PEM) + "}")
	bundleMap := spiffe(`trust_domains {name: "displaced"}` + inline("trust_bundles", `{"trust_domains": {"mesh": {"keys": [{"use": "x509-svid", "x5c": ["`+base64.StdEncoding.EncodeToString(ca.X509.Raw)+`"]}]}}}`))

	for name, c := range map[string]struct {
		context string
		peer    *testcert.Cert
		refusal string
	}{
		"trusted":                   {trust, leaf, ""},
		"intermediate":              {trust, deep, ""},
		"untrusted":                 {trust, other.Issue("a"), "unknown authority"},
		"nothing to go by":          {"", leaf, "no trusted_ca"},
		"names without a CA":        {san("URI", `prefix: "spiffe"`), leaf, "without trusted_ca"},
		"expired":                   {trust, expired, "expired"},
		"expired and allowed":       {trust + "allow_expired_certificate: true", expired, ""},
		"allowed, untrusted":        {trust + "allow_expired_certificate: true", other.Issue("a"), "unknown authority"},
		"wrong usage":               {trust, clientOnly, "key usage"},
		"within depth":              {trust + "max_verify_depth {value: 1}", leaf, ""},
		"too deep":                  {trust + "max_verify_depth {value: 1}", deep, "max_verify_depth"},
		"wildcard":                  {trust + san("DNS", `exact: "A.web.test"`), leaf, ""},
		"wildcard, two labels":      {trust + san("DNS", `exact: "a.b.web.test"`), leaf, "no subject"},
		"wildcard, no label":        {trust + san("DNS", `exact: "web.test"`), leaf, "no subject"},
		"URI":                       {trust + san("DNS", `exact: "x"`) + san("URI", `prefix: "spiffe://mesh/"`), leaf, ""},
		"IP":                        {trust + san("IP_ADDRESS", `exact: "10.0.0.1"`), leaf, ""},
		"email":                     {trust + san("EMAIL", `suffix: "@test"`), leaf, ""},
		"wrong type":                {trust + san("DNS", `exact: "spiffe://mesh/web"`), leaf, "no subject"},
		"legacy":                    {trust + `match_subject_alt_names {exact: "spiffe://mesh/web"}`, leaf, ""},
		"legacy displaced":          {trust + `match_subject_alt_names {exact: "spiffe://mesh/web"}` + san("DNS", `exact: "x"`), leaf, "no subject"},
		"key pin":                   {keyPin, leaf, ""},
		"certificate pin":           {certPin, leaf, ""},
		"wrong pin":                 {trust + keyPin + certPin, deep, "no pin"},
		"pinned, untrusted":         {inline("trusted_ca", other.PEM) + keyPin, leaf, "unknown authority"},
		"not revoked":               {trust + inline("crl", ca.CRL(expired)), leaf, ""},
		"revoked":                   {trust + inline("crl", ca.CRL(leaf)), leaf, "revoked"},
		"revoked in the CA":         {inline("trusted_ca", ca.PEM+ca.CRL(leaf)), leaf, "revoked"},
		"revoked issuer":            {trust + inline("crl", ca.CRL(middle)+middle.CRL()), deep, "revoked"},
		"revoked anchor":            {inline("trusted_ca", ca.PEM+middle.PEM) + inline("crl", ca.CRL(middle)+middle.CRL()), deep, "revoked"},
		"a list is missing":         {trust + inline("crl", middle.CRL()), deep, "no valid revocation list"},
		"leaf's list only":          {trust + inline("crl", middle.CRL()) + "only_verify_leaf_cert_crl: true", deep, ""},
		"SPIFFE":                    {domains, leaf, ""},
		"SPIFFE bundle map":         {bundleMap, leaf, ""},
		"another's domain":          {domains, other.Issue("spiffe://mesh/web"), "unknown authority"},
		"unknown domain":            {domains, ca.Issue("spiffe://else/web"), "is unknown"},
		"no SPIFFE ID":              {domains, deep, "exactly one URI"},
		"SPIFFE ID as a DNS name":   {domains + `match_subject_alt_names {exact: "spiffe://mesh/web"}`, other.IssueRaw(uri("spiffe://far/a"), testcert.AltName(2, "spiffe://mesh/web")), "no subject"},
		"SPIFFE ID with a user":     {domains, other.IssueRaw(uri("spiffe://mesh@far/a")), "is unknown"},
		"SPIFFE in capitals":        {domains, ca.IssueRaw(uri("SPIFFE://mesh/a")), "exactly one URI"},
		"URI as it is written":      {trust + san("URI", `exact: "spiffe://mesh/web"`), ca.IssueRaw(uri("spiffe://mesh/web#")), "no subject"},
		"name with a zero byte":     {trust + san("DNS", `exact: "a.test"`), ca.IssueRaw(testcert.AltName(2, "a.test\x00.evil")), "no subject"},
		"part of a label":           {trust + san("DNS", `exact: "web1.test"`), ca.Issue("web*.test"), ""},
		"another part":              {trust + san("DNS", `exact: "aba.test"`), ca.Issue("ab*ba.test", "*.*", "xn--*.test"), "no subject"},
		"other name":                {trust + upn("1.2.3"), withUPN, ""},
		"other name's OID":          {trust + upn("1.2.4"), withUPN, "no subject"},
		"other name, legacy":        {trust + `match_subject_alt_names {exact: "ann"}`, withUPN, "no subject"},
		"key for signing lists":     {trust, edited(func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCRLSign }), "key usage"},
		"key for any use":           {trust, edited(func(c *x509.Certificate) { c.KeyUsage = 0 }), ""},
		"untrusted is not verified": {"trust_chain_verification: ACCEPT_UNTRUSTED", leaf, "no trusted_ca"},
		"SPIFFE signer":             {domains, signer, "sign others"},
	} {
		chain, _ := parseCertificates([]byte(c.peer.PEM))
		err := mustBuild(t, "validation_context {%s}", c.context).validation.Verify(chain, x509.ExtKeyUsageServerAuth)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}

// FuzzDecode checks that a secret is either rejected or usable.
func FuzzDecode(f *testing.F) {
	ca := testcert.NewCA()
	stranger := []*x509.Certificate{testcert.NewCA().Issue("a").X509}
	for _, c := range []*testcert.Cert{ca, ca.Issue("a")} {
		wire, _ := proto.Marshal(c.Secret("s"))
		f.Add(wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var m tlsv3.Secret
		_ = proto.Unmarshal(wire, &m)
		if text := m.String(); strings.Contains(text, "filename") || strings.Contains(text, "environment_variable") {
			t.Skip("it would read outside the test")
		}
		r := config.NewReport(Fields)
		switch s := Decode(wire, r); {
		case (s == nil) != (r.Err() != nil):
			t.Errorf("got %v and %v", s, r.Err())
		case s == nil:
		case s.kind == KindCertificate && s.certificate.Current() == nil:
			t.Error("an accepted certificate has no value")
		case s.kind == KindValidation && s.validation.Verify(stranger, x509.ExtKeyUsageServerAuth) == nil:
			t.Error("a stranger was verified")
		}
	})
}

func TestHandshakesWaitForAReadThatIsUnderWay(t *testing.T) {
	for took, want := range map[time.Duration]string{readPatience / 2: "next", time.Hour: "old"} {
		bubble.Test(t, func(t *testing.T) {
			name := filepath.Join(t.TempDir(), "cert")
			write := func(text string) {
				if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			write("old")
			v := load(config.NewReport(Fields), func(contents [][]byte) (*string, error) {
				time.Sleep(took)
				return new(string(contents[0])), nil
			}, source{"", &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: name}}})
			write("next")
			time.Sleep(24 * time.Hour)

			var reader sync.WaitGroup
			defer reader.Wait()
			reader.Go(func() { v.get() })
			synctest.Wait()
			start := time.Now()
			for range 3 {
				if got := *v.get(); got != want || time.Since(start) != min(took, readPatience) {
					t.Errorf("beside a read of %v: got %s after %v, want %s", took, got, time.Since(start), want)
				}
			}
		})
	}
}
