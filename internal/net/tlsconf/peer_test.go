package tlsconf

import (
	"bufio"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/testcert"
)

func TestKeyUsageAlwaysCounts(t *testing.T) {
	ca := testcert.NewCA()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	limited := func(usage x509.KeyUsage) string {
		template := testcert.Template("a")
		template.KeyUsage = usage
		return presents(ca.Sign(template, key))
	}
	signs, enciphers := limited(x509.KeyUsageDigitalSignature), limited(x509.KeyUsageKeyEncipherment)
	const rsaExchange = `tls_params {tls_maximum_protocol_version: TLSv1_2 cipher_suites: "AES128-GCM-SHA256"}`
	for name, c := range map[string]struct {
		client, server string
		ok             bool
	}{
		"server signs":              {"", signs, true},
		"server may not sign":       {"", enciphers, false},
		"RSA exchange":              {rsaExchange + trusts(ca, ""), rsaExchange + enciphers, true},
		"RSA exchange is forbidden": {rsaExchange, rsaExchange + signs, false},
		"client signs":              {signs, signs + trusts(ca, ""), true},
		"client may not sign":       {limited(x509.KeyUsageKeyAgreement), signs + trusts(ca, ""), false},
	} {
		err := meet(upstream(t, "", c.client), Peer{}, downstream(t, "", c.server)).err()
		if (err == nil) != c.ok || err != nil && !strings.Contains(err.Error(), "key usage") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAcceptUntrusted(t *testing.T) {
	ca := testcert.NewCA()
	own, stranger := presents(ca.Issue("a")), presents(testcert.NewCA().Issue("a"))
	const accept = "trust_chain_verification: ACCEPT_UNTRUSTED "
	lenient := trusts(ca, accept+`match_typed_subject_alt_names {san_type: DNS matcher {exact: "a"}}`)
	for name, c := range map[string]struct {
		fields, validation, client string
		in, presented, verified    bool
	}{
		"trusted":            {"", lenient, own, true, true, true},
		"another authority":  {"", lenient, stranger, true, true, false},
		"another name":       {"", lenient, presents(ca.Issue("b")), true, true, false},
		"none":               {"", lenient, "", true, false, false},
		"none, but required": {"require_client_certificate {value: true}", lenient, "", false, false, false},
		"no authority":       {"", "validation_context {" + accept + "}", own, true, true, false},
		"not lenient":        {"", trusts(ca, ""), stranger, false, false, false},
	} {
		m := meet(upstream(t, "", c.client), Peer{}, downstream(t, c.fields, own+c.validation))
		if got := [3]bool{m.err() == nil, len(m.server.PeerCertificates) > 0, len(m.server.VerifiedChains) > 0}; got != [3]bool{c.in, c.presented, c.verified} {
			t.Errorf("%s: let in, presented, verified: %v (%v)", name, got, m.err())
		}
	}
	if err := meet(upstream(t, "", lenient), Peer{}, downstream(t, "", stranger)).err(); err != nil {
		t.Errorf("an untrusted server: %v", err)
	}
}

func TestRenegotiation(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	ca := testcert.NewCA()
	const allow = "allow_renegotiation: true"
	for _, c := range []struct {
		fields  string
		offered []string
		chosen  string // by the server's ALPN, if it has any
		allowed bool
	}{
		{"", nil, "", false},
		{allow, nil, "", true},
		{allow, []string{"h2", "http/1.1"}, "http/1.1", true},
		{allow, []string{"h2", "http/1.1"}, "h2", false},
		{allow, []string{"h2"}, "", false},
	} {
		dir, cert := t.TempDir(), ca.Issue("a")
		if err := os.WriteFile(filepath.Join(dir, "pem"), []byte(cert.PEM+cert.KeyPEM), 0o600); err != nil {
			t.Fatal(err)
		}
		// With -www, a request for /reneg is answered after a new handshake.
		server := exec.CommandContext(t.Context(), "openssl", "s_server", "-accept", "127.0.0.1:0", "-cert", "pem", "-tls1_2", "-www", "-naccept", "1")
		if c.chosen != "" {
			server.Args = append(server.Args, "-alpn", c.chosen)
		}
		server.Dir = dir
		out, err := server.StdoutPipe()
		if err == nil {
			err = server.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		var address string
		for lines := bufio.NewScanner(out); address == "" && lines.Scan(); {
			_, address, _ = strings.Cut(lines.Text(), "ACCEPT ")
		}
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		if err == nil {
			conn, err = upstream(t, c.fields, trusts(ca, "")).Handshake(t.Context(), conn, Peer{DefaultALPN: c.offered})
		}
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, "GET /reneg HTTP/1.0\r\n")
		_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
		_, err = conn.Read(make([]byte, 1))
		if (err == nil) != c.allowed || err != nil && !strings.Contains(err.Error(), "no renegotiation") {
			t.Errorf("%+v: got %v", c, err)
		}
		conn.Close()
		_ = server.Wait()
	}
}
