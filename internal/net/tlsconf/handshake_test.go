package tlsconf

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/test/testcert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func socketText(typ, fields string) string {
	return `name: "socket" typed_config {[type.googleapis.com/` + typ + `] {` + fields + `}}`
}

func socket(t testing.TB, typ, fields string) *corev3.TransportSocket {
	t.Helper()
	ts := new(corev3.TransportSocket)
	if err := prototext.Unmarshal([]byte(socketText(typ, fields)), ts); err != nil {
		t.Fatal(err)
	}
	return ts
}

func accepted[T any](t testing.TB, build func(*corev3.TransportSocket, config.Report) T, ts *corev3.TransportSocket) T {
	t.Helper()
	r := config.NewReport(Fields)
	built := build(ts, r)
	if r.Err() != nil {
		t.Fatal(r.Err())
	}
	return built
}

func upstream(t testing.TB, fields, common string) *Upstream {
	t.Helper()
	return accepted(t, new(Builder).Upstream, socket(t, upstreamTLSType, fields+" common_tls_context {"+common+"}"))
}

func downstream(t testing.TB, fields, common string) *Downstream {
	t.Helper()
	return accepted(t, NewDownstream, socket(t, downstreamTLSType, fields+" common_tls_context {"+common+"}"))
}

func presents(c *testcert.Cert) string { return " tls_certificates {" + c.Proto().String() + "} " }

func trusts(ca *testcert.Cert, more string) string {
	return " validation_context {" + ca.Validation().String() + " " + more + "} "
}

func fill(t *testing.T, h *secret.Holder, c *testcert.Cert) {
	t.Helper()
	wire, _ := proto.Marshal(c.Secret(h.Name()))
	if err := h.Set(secret.Decode(wire, config.NewReport(Fields))); err != nil {
		t.Fatal(err)
	}
}

func pipe() (near, far net.Conn) {
	ln := bufconn.Listen(1 << 16)
	defer ln.Close()
	dialed := make(chan net.Conn)
	go func() { c, _ := ln.Dial(); dialed <- c }()
	far, _ = ln.Accept()
	return <-dialed, far
}

type meeting struct {
	client, server       tls.ConnectionState
	presented            *x509.Certificate
	clientErr, serverErr error
}

func (m meeting) err() error { return errors.Join(m.clientErr, m.serverErr) }

// meetWith shakes hands and passes one byte to the client.
func meetWith(client func(net.Conn) (net.Conn, error), d *Downstream) (m meeting) {
	near, far := pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		var conn net.Conn
		var session Session
		conn, session, m.serverErr = d.Handshake(context.Background(), far)
		m.presented = session.Certificate
		if m.serverErr == nil {
			m.server = *session.State
			_, _ = conn.Write([]byte{1})
		}
	}()
	conn, err := client(near)
	if err == nil {
		_, err = conn.Read([]byte{0})
		m.client = conn.(*tls.Conn).ConnectionState()
	}
	m.clientErr = err
	near.Close()
	<-done
	return m
}

func meet(u *Upstream, peer Peer, d *Downstream) meeting {
	return meetWith(func(c net.Conn) (net.Conn, error) { return u.Handshake(context.Background(), c, peer) }, d)
}

func meetGo(cfg *tls.Config, d *Downstream) meeting {
	return meetWith(func(c net.Conn) (net.Conn, error) { return tls.Client(c, cfg), nil }, d)
}

func TestServerIsVerified(t *testing.T) {
	ca := testcert.NewCA()
	d := downstream(t, "", presents(ca.Issue("web.test", "10.0.0.1")))
	named := func(name string) string {
		return trusts(ca, `match_typed_subject_alt_names {san_type: DNS matcher {exact: "`+name+`"}}`)
	}
	for name, c := range map[string]struct {
		fields, common string
		peer           Peer
		ok             bool
		sni            string
	}{
		"the matcher decides":  {`sni: "other.test"`, named("web.test"), Peer{}, true, "other.test"},
		"not the SNI":          {`sni: "web.test"`, named("other.test"), Peer{}, false, ""},
		"another authority":    {"", trusts(testcert.NewCA(), ""), Peer{}, false, ""},
		"nothing asked for":    {"", "", Peer{Hostname: "host.test"}, true, ""},
		"host's name":          {`sni: "x" auto_host_sni: true`, "", Peer{Hostname: "host.test"}, true, "host.test"},
		"request's name":       {`sni: "x" auto_host_sni: true`, "", Peer{Hostname: "y", ServerName: "z"}, true, "z"},
		"SNI verified":         {`sni: "web.test" auto_sni_san_validation: true`, named("x"), Peer{}, true, "web.test"},
		"SNI refuted":          {`sni: "x" auto_sni_san_validation: true`, named("web.test"), Peer{}, false, ""},
		"no SNI to verify":     {`auto_sni_san_validation: true`, trusts(ca, ""), Peer{}, false, ""},
		"authority verified":   {"", trusts(ca, ""), Peer{VerifyName: "10.0.0.1"}, true, ""},
		"authority refuted":    {"", trusts(ca, ""), Peer{VerifyName: "x"}, false, ""},
		"authority without CA": {"", "", Peer{VerifyName: "web.test"}, false, ""},
	} {
		m := meet(upstream(t, c.fields, c.common), c.peer, d)
		if (m.clientErr == nil) != c.ok || (m.serverErr == nil) != c.ok || m.server.ServerName != c.sni {
			t.Errorf("%s: got SNI %q and %v", name, m.server.ServerName, m.err())
		}
	}
}

func TestClientIsVerified(t *testing.T) {
	ca := testcert.NewCA()
	const require = "require_client_certificate {value: true}"
	const named = `match_subject_alt_names {exact: "friend"}`
	friend, other, stranger := presents(ca.Issue("friend")), presents(ca.Issue("other")), presents(testcert.NewCA().Issue("friend"))
	for i, c := range []struct {
		fields, matcher, client string
		ok                      bool
	}{
		{require, "", friend, true}, {require, "", stranger, false}, {require, "", "", false},
		{"", "", friend, true}, {"", "", stranger, false}, {"", "", "", true},
		{"", named, friend, true}, {"", named, other, false}, {"", named, "", false},
	} {
		for _, version := range []string{"TLSv1_2", "TLSv1_3"} {
			d := downstream(t, c.fields, presents(ca.Issue("web"))+trusts(ca, c.matcher)+"tls_params {tls_maximum_protocol_version: "+version+"}")
			if m := meet(upstream(t, "", c.client), Peer{}, d); (m.serverErr == nil) != c.ok {
				t.Errorf("case %d with %s: got %v", i, version, m.err())
			}
		}
	}
}

// meshContext has the shape that Istio gives its clusters and listeners.
func meshContext(san string) string {
	source := `sds_config {api_config_source {api_type: GRPC transport_api_version: V3 set_node_on_first_message_only: true
		grpc_services {envoy_grpc {cluster_name: "sds"}}} initial_fetch_timeout {} resource_api_version: V3}`
	return `tls_params {tls_minimum_protocol_version: TLSv1_2 tls_maximum_protocol_version: TLSv1_3}
		alpn_protocols: ["istio-peer-exchange", "istio"] tls_certificate_sds_secret_configs {name: "default" ` + source + `}
		combined_validation_context {default_validation_context {match_subject_alt_names {exact: "` + san + `"}}
		validation_context_sds_secret_config {name: "ROOTCA" ` + source + `}}`
}

func TestSecretsArriveAndRotate(t *testing.T) {
	u, d := upstream(t, "", meshContext("spiffe://m/server")), downstream(t, "", meshContext("spiffe://m/client"))
	step := func(h *secret.Holder, c *testcert.Cert) error {
		fill(t, h, c)
		return meet(u, Peer{}, d).err()
	}
	for _, early := range []error{secret.ErrAbsent, nil} {
		ca := testcert.NewCA()
		for _, err := range []error{step(u.Secrets()[0], ca.Issue("spiffe://m/client")), step(d.Secrets()[0], ca.Issue("spiffe://m/server")), step(u.Secrets()[1], ca)} {
			if err == nil || early != nil && !errors.Is(err, early) {
				t.Errorf("with a part of the secrets, got %v", err)
			}
		}
		if err := step(d.Secrets()[1], ca); err != nil {
			t.Fatal(err)
		}
		if step(d.Secrets()[0], ca.Issue("spiffe://m/impostor")) == nil {
			t.Error("the default context's matcher was lost")
		}
	}
}

func TestResumption(t *testing.T) {
	ca := testcert.NewCA()
	cert := presents(ca.Issue("web"))
	for _, c := range []struct {
		fields, common string
		resumes        bool
	}{{"", cert, true}, {"disable_stateless_session_resumption: true", cert, false}, {"", cert + trusts(ca, ""), false}} {
		d := downstream(t, c.fields, c.common)
		cfg := &tls.Config{RootCAs: ca.Pool(), ServerName: "web", ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		meetGo(cfg, d)
		if m := meetGo(cfg, d); m.err() != nil || m.server.DidResume != c.resumes {
			t.Errorf("resumed %t, want %t; error %v", m.server.DidResume, c.resumes, m.err())
		}
		if meetGo(cfg, downstream(t, "", cert)).server.DidResume {
			t.Error("another socket took the ticket")
		}
	}
}

func TestTicketExpires(t *testing.T) {
	ca := testcert.NewCA()
	d := downstream(t, "session_timeout {seconds: 3600}", presents(ca.Issue("web")))
	if d.ticketLife != time.Hour {
		t.Fatalf("a ticket lives for %v", d.ticketLife)
	}
	for life, resumes := range map[time.Duration]bool{time.Hour: true, time.Nanosecond: false} {
		d.ticketLife = life
		cfg := &tls.Config{RootCAs: ca.Pool(), ServerName: "web", ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		meetGo(cfg, d)
		if m := meetGo(cfg, d); m.err() != nil || m.server.DidResume != resumes {
			t.Errorf("with a life of %v: resumed %t; error %v", life, m.server.DidResume, m.err())
		}
	}
}

func TestALPN(t *testing.T) {
	cert := presents(testcert.NewCA().Issue("web"))
	for _, c := range []struct {
		client, server string
		peer           Peer
		want           string
	}{
		{`"http/1.1", "h2"`, `"h2,http/1.1"`, Peer{}, "h2"},
		{`"istio-peer-exchange", "istio"`, `"istio-peer-exchange", "h2"`, Peer{}, ""},
		{``, `"a", "b"`, Peer{DefaultALPN: []string{"b"}}, "b"},
		{`"a"`, `"b", "a"`, Peer{DefaultALPN: []string{"b"}}, "a"},
		{`"a"`, `"a", "b"`, Peer{ALPN: []string{"b"}}, "b"},
	} {
		m := meet(upstream(t, "", "alpn_protocols: ["+c.client+"]"), c.peer, downstream(t, "", cert+"alpn_protocols: ["+c.server+"]"))
		if m.err() != nil || m.client.NegotiatedProtocol != c.want {
			t.Errorf("%v: got %q and %v", c, m.client.NegotiatedProtocol, m.err())
		}
	}
}

func TestParameters(t *testing.T) {
	d := downstream(t, "", presents(testcert.NewCA().Issue("web")))
	m := meet(upstream(t, "", `tls_params {tls_maximum_protocol_version: TLSv1_2 ecdh_curves: "P-384:P-256"
		cipher_suites: "[ECDHE-ECDSA-AES256-GCM-SHA384|TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]"}`), Peer{}, d)
	if got := m.client; got.Version != tls.VersionTLS12 || got.CipherSuite != tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 || got.CurveID == tls.X25519 {
		t.Errorf("got %+v and %v", got, m.err())
	}
	if meet(upstream(t, "", "tls_params {tls_minimum_protocol_version: TLSv1_0 tls_maximum_protocol_version: TLSv1_1}"), Peer{}, d).serverErr == nil {
		t.Error("TLS 1.1 was accepted by default")
	}
}

func TestChoiceOfCertificate(t *testing.T) {
	ca := testcert.NewCA()
	key, _ := rsa.GenerateKey(rand.Reader, 2048)
	first, wild, exactRSA, exact := ca.Issue("first"), ca.Issue("*.web.test"), ca.Sign(testcert.Template("a.web.test"), key), ca.Issue("a.web.test")
	d := downstream(t, "", presents(first)+presents(wild)+presents(exactRSA)+presents(exact))
	const rsaOnly = `tls_params {tls_maximum_protocol_version: TLSv1_2 cipher_suites: "ECDHE-RSA-AES128-GCM-SHA256"}`
	for _, c := range []struct {
		sni, common string
		want        *testcert.Cert
	}{{"", "", first}, {"else", "", first}, {"b.web.test", "", wild}, {"A.web.test", "", exact}, {"a.web.test", rsaOnly, exactRSA}} {
		m := meet(upstream(t, "", c.common), Peer{ServerName: c.sni}, d)
		if m.err() != nil || !m.client.PeerCertificates[0].Equal(c.want.X509) || !m.presented.Equal(c.want.X509) {
			t.Errorf("%q %s: the wrong certificate, or %v", c.sni, c.common, m.err())
		}
	}
}

func TestRejectedSocketsNeverConnect(t *testing.T) {
	ca := testcert.NewCA()
	cert := presents(ca.Issue("web"))
	common := func(fields string) string { return "common_tls_context {" + fields + "}" }
	const badSAN = `match_subject_alt_names {safe_regex {regex: "("}}`
	for _, c := range []struct {
		up                bool
		typ, fields, want string
	}{
		{true, downstreamTLSType, "", "typed_config: unsupported: transport socket"},
		{true, upstreamTLSType, common(cert + cert), "only one certificate"},
		{true, upstreamTLSType, `sni: "a\x00"`, "typed_config.sni: "},
		{true, upstreamTLSType, "auto_sni_san_validation: true", "auto_sni_san_validation: needs"},
		{true, upstreamTLSType, common(`validation_context {match_subject_alt_names {exact: "a"}}`), "common_tls_context.validation_context: subject alternative"},
		{true, upstreamTLSType, common(trusts(ca, badSAN)), "typed_config.common_tls_context.validation_context.match_subject_alt_names[0].safe_regex.regex: "},
		{true, upstreamTLSType, common(`tls_params {cipher_suites: "-ALL"}`), "tls_params.cipher_suites: unsupported"},
		{true, upstreamTLSType, common(`tls_params {signature_algorithms: "ed25519"}`), "signature_algorithms: unsupported"},
		{false, upstreamTLSType, "", "unsupported: transport socket"},
		{false, downstreamTLSType, "", "tls_certificates: a server needs"},
		{false, downstreamTLSType, common(cert) + "require_client_certificate {value: true}", "require_client_certificate: unsupported"},
		{false, downstreamTLSType, common(cert + "tls_params {tls_maximum_protocol_version: TLSv1_0}"), "is below the minimum"},
	} {
		r, ts := config.NewReport(Fields), socket(t, c.typ, c.fields)
		var err error
		if conn, _ := pipe(); c.up {
			_, err = new(Builder).Upstream(ts, r).Handshake(t.Context(), conn, Peer{})
		} else {
			_, _, err = NewDownstream(ts, r).Handshake(t.Context(), conn)
		}
		if !errors.Is(err, errRejected) || !strings.Contains(fmt.Sprint(r.Err()), c.want) {
			t.Errorf("got %v and %v, want %s", err, r.Err(), c.want)
		}
	}
}

func TestSocketWithoutConfiguration(t *testing.T) {
	for name, secure := range map[string]bool{"raw_buffer": false, "envoy.transport_sockets.raw_buffer": false, "envoy.transport_sockets.tls": true} {
		if u := accepted(t, (*Builder)(nil).Upstream, &corev3.TransportSocket{Name: name}); u.IsTLS() != secure {
			t.Errorf("%s: TLS is %t", name, u.IsTLS())
		}
	}
}

func TestProxyProtocol(t *testing.T) {
	v4 := Peer{Source: netip.MustParseAddrPort("[::ffff:1.2.3.4]:258"), Destination: netip.MustParseAddrPort("5.6.7.8:80")}
	mixed := Peer{Source: v4.Source, Destination: netip.MustParseAddrPort("[::1]:80")}
	const v2 = `version: V2 added_tlvs {type: 224 value: "hi"}`
	for _, c := range []struct {
		config string
		peer   Peer
		want   string
	}{
		{"", v4, "PROXY TCP4 1.2.3.4 5.6.7.8 258 80\r\n"},
		{"", mixed, "PROXY TCP6 ::ffff:1.2.3.4 ::1 258 80\r\n"},
		{"", Peer{}, "PROXY UNKNOWN\r\n"},
		{v2, v4, "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x11\x01\x02\x03\x04\x05\x06\x07\x08\x01\x02\x00\x50\xe0\x00\x02hi"},
		{v2, Peer{}, "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"},
	} {
		u := accepted(t, new(Builder).Upstream, socket(t, proxyProtocolType, "config {"+c.config+"} transport_socket {"+socketText(upstreamTLSType, "")+"}"))
		near, far := pipe()
		go u.Handshake(t.Context(), near, c.peer) //nolint:errcheck // nobody answers it
		want := c.want + "\x16\x03"               // TLS follows
		got := make([]byte, len(want))
		if _, err := io.ReadFull(far, got); string(got) != want || !u.SendsProxyHeader() {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
		far.Close()
	}
}
