package identity_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/test/testcert"
)

func TestNamesKeepTheirBytes(t *testing.T) {
	c := testcert.NewCA().IssueRaw(
		testcert.AltName(2, "Shop.test"), testcert.AltName(6, "SPIFFE://mesh/a#"), testcert.AltName(6, "spiffe://mesh/%61"),
		testcert.AltName(1, "a@b\x00c"), testcert.AltName(7, "\x0a\x00\x00\x01"),
		testcert.AltName(7, strings.Repeat("\x00", 10)+"\xff\xff\x0a\x00\x00\x01"),
	).X509
	got := [][]string{identity.URIs(c), identity.DNSNames(c), identity.Emails(c), identity.IPs(c)}
	want := [][]string{{"SPIFFE://mesh/a#", "spiffe://mesh/%61"}, {"Shop.test"}, {"a@b\x00c"}, {"10.0.0.1", "::ffff:10.0.0.1"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestPrincipal(t *testing.T) {
	ca := testcert.NewCA()
	for want, c := range map[string]*x509.Certificate{
		"spiffe://mesh/a": ca.Issue("a.test", "spiffe://mesh/a", "spiffe://mesh/b").X509,
		"a.test":          ca.Issue("a.test", "b.test").X509,
		"CN=test leaf":    ca.Issue("10.0.0.1").X509,
		"":                nil,
	} {
		if got := identity.Principal(c); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOtherNames(t *testing.T) {
	ca := testcert.NewCA()
	for der, want := range map[string][]string{
		"\x0c\x05a@b\x00c":         {"a@b\x00c"},
		"\x1e\x04\x00\xe9\x00\x00": {"é\x00"},
		"\x01\x01\xff":             {"true"},
		"\x02\x02\xff\x00":         {"-256"},
		"\x0a\x01\x07":             {"7"},
		"\x06\x03\x2a\x03\x04":     {"1.2.3.4"},
		"\x03\x02\x00a":            {"a"},
		"\x05\x00":                 {""},
		"\x1e\x01a":                nil,
		"\x0c\x01a\x0c\x01b":       nil,
	} {
		var got []string
		for _, name := range identity.OtherNames(ca.IssueRaw(testcert.OtherName(asn1.ObjectIdentifier{1, 2, 9}, der)).X509) {
			if name.OID.String() == "1.2.9" {
				got = append(got, name.Value)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", der, got, want)
		}
	}
}

func TestSubject(t *testing.T) {
	type set = pkix.RelativeDistinguishedNameSET
	part := func(value any, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	cn := func(value any) set { return set{part(value, 2, 5, 4, 3)} }
	ca := testcert.NewCA()
	for want, name := range map[string]pkix.RDNSequence{
		`CN=alice,CN=Guests`:       {cn("Guests"), cn("alice")},
		`DC=corp,CN=a`:             {cn("a"), {part("corp", 0, 9, 2342, 19200300, 100, 1, 25)}},
		`OU=b+CN=a,C=GB`:           {{part("GB", 2, 5, 4, 6)}, {part("a", 2, 5, 4, 3), part("b", 2, 5, 4, 11)}},
		`CN=a\,O=b\+\"\\\<\>\;`:    {cn(`a,O=b+"\<>;`)},
		`CN=\#a# \ ,CN=\ b`:        {cn(" b"), cn("#a#  ")},
		`CN=\C3\A9\0D\0A\00`:       {cn("é\r\n\x00")},
		`CN=\C3\A9,CN=\C3\BC`:      {cn(asn1.RawValue{Tag: 20, Bytes: []byte{0xfc}}), cn(asn1.RawValue{Tag: 30, Bytes: []byte{0, 0xe9}})},
		`1.2.3=#13017A`:            {{part("z", 1, 2, 3)}},
		`emailAddress=a@b,UID=ann`: {{part("ann", 0, 9, 2342, 19200300, 100, 1, 1)}, {part("a@b", 1, 2, 840, 113549, 1, 9, 1)}},
	} {
		der, err := asn1.Marshal(name)
		if err != nil {
			t.Fatal(err)
		}
		c := ca.Sign(&x509.Certificate{RawSubject: der}, nil)
		if got := identity.Subject(c.X509); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got := identity.Issuer(c.X509); got != "CN="+ca.X509.Subject.CommonName {
			t.Errorf("the issuer is %s", got)
		}
		t.Run("as OpenSSL", func(t *testing.T) {
			if _, err := exec.LookPath("openssl"); err != nil {
				t.Skip("openssl is not installed")
			}
			cmd := exec.CommandContext(t.Context(), "openssl", "x509", "-noout", "-subject", "-nameopt", "RFC2253")
			cmd.Stdin = strings.NewReader(c.PEM)
			if out, err := cmd.Output(); string(out) != "subject="+want+"\n" {
				t.Errorf("OpenSSL prints %s (%v), want %s", out, err, want)
			}
		})
	}
}

// Any bytes give a subject that is safe in a header, and no panic.
func FuzzNames(f *testing.F) {
	c := testcert.NewCA().IssueRaw(testcert.AltName(6, "a:b"), testcert.OtherName(asn1.ObjectIdentifier{1, 2}, "\x02\x01\x01")).X509
	f.Add(c.RawSubject, c.Extensions[len(c.Extensions)-1].Value)
	f.Fuzz(func(t *testing.T, subject, names []byte) {
		c := &x509.Certificate{RawSubject: subject, Extensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Value: names}}}
		if text := identity.Subject(c); strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) {
			t.Errorf("subject %q", text)
		}
		if n := len(identity.OtherNames(c)) + len(identity.IPs(c)) + len(identity.URIs(c)); 2*n > len(names) {
			t.Errorf("%d names in %d bytes", n, len(names))
		}
	})
}
