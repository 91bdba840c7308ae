package tlsconf

import (
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/hearth/hearth/internal/test/testcert"
)

// visit connects to a server of crypto/tls, and returns what that saw.
func visit(t *testing.T, u *Upstream, peer Peer, server *tls.Config) (seen tls.ConnectionState, err error) {
	near, far := pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn := tls.Server(far, server)
		_, _ = conn.Write([]byte{1})
		seen = conn.ConnectionState()
	}()
	conn, err := u.Handshake(t.Context(), near, peer)
	if err == nil {
		_, err = conn.Read([]byte{0})
	}
	near.Close()
	<-done
	return seen, err
}

func serverOf(t *testing.T, cert *testcert.Cert, version uint16) *tls.Config {
	now, err := upstream(t, "", presents(cert)).client.credentials(nil)
	if err != nil {
		t.Fatal(err)
	}
	server := &tls.Config{Certificates: []tls.Certificate{*now.certs[0]}, MaxVersion: version, ClientAuth: tls.RequestClientCert}
	server.SetSessionTicketKeys([][32]byte{{1}})
	return server
}

func TestSessionsAreResumedUpToTheirLimit(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		server := serverOf(t, testcert.NewCA().Issue("a.test"), version)
		for fields, want := range map[string]string{
			"":                            "[false true false false]",
			"max_session_keys {}":         "[false false false false]",
			"max_session_keys {value: 2}": "[false true false true]",
		} {
			u := upstream(t, fields, "")
			var resumed []bool
			for _, name := range []string{"a.test", "a.test", "b.test", "a.test"} {
				seen, err := visit(t, u, Peer{ServerName: name}, server)
				if err != nil {
					t.Fatal(err)
				}
				resumed = append(resumed, seen.DidResume)
			}
			if fmt.Sprint(resumed) != want {
				t.Errorf("%s, %q: resumed %v, want %s", tls.VersionName(version), fields, resumed, want)
			}
		}
	}
}

func TestResumptionOutlivesNoSecret(t *testing.T) {
	ca, nextCA := testcert.NewCA(), testcert.NewCA()
	u := upstream(t, `sni: "web.test"`, `tls_certificate_sds_secret_configs {name: "own"} validation_context_sds_secret_config {name: "ca"}`)
	own, trusted := u.Secrets()[0], u.Secrets()[1]
	fill(t, own, ca.Issue("first.test"))
	fill(t, trusted, ca)
	server := serverOf(t, ca.Issue("web.test"), 0)
	expect := func(step string, peer Peer, want string) {
		t.Helper()
		got := "refused"
		if seen, err := visit(t, u, peer, server); err == nil {
			got = fmt.Sprint(seen.PeerCertificates[0].DNSNames, seen.DidResume)
		}
		if got != want {
			t.Errorf("%s: %s, want %s", step, got, want)
		}
	}
	expect("at first", Peer{}, "[first.test] false")
	expect("again", Peer{}, "[first.test] true")
	expect("for another name", Peer{VerifyName: "other.test"}, "refused")
	fill(t, own, ca.Issue("second.test"))
	expect("with a new certificate", Peer{}, "[second.test] false")
	fill(t, trusted, nextCA)
	expect("with a new authority", Peer{}, "refused")
	server = serverOf(t, nextCA.Issue("web.test"), 0)
	expect("when the server has followed", Peer{}, "[second.test] false")
}
