package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// server is a DNS server on loopback, over UDP and TCP.
type server struct {
	address netip.AddrPort
	mu      sync.Mutex
	asked   []string // such as "udp A web.test."
}

func (s *server) questions() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}

func serve(t *testing.T, handle dns.HandlerFunc) *server {
	t.Helper()
	for range 20 { // the port that TCP gets may be taken for UDP
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err != nil {
			tcp.Close()
			continue
		}
		s := &server{address: netip.MustParseAddrPort(tcp.Addr().String())}
		for _, running := range []*dns.Server{{Listener: tcp}, {PacketConn: udp}} {
			started := make(chan struct{})
			running.NotifyStartedFunc = func() { close(started) }
			running.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) {
				s.mu.Lock()
				s.asked = append(s.asked, fmt.Sprint(w.LocalAddr().Network(), " ", dns.Type(m.Question[0].Qtype), " ", m.Question[0].Name))
				s.mu.Unlock()
				handle(w, m)
			})
			go func() { _ = running.ActivateAndServe() }()
			<-started
			t.Cleanup(func() { _ = running.Shutdown() })
		}
		return s
	}
	t.Fatal("no free port")
	return nil
}

// zone answers from records. It follows aliases only if it is recursive.
func zone(t *testing.T, recursive bool, lines ...string) dns.HandlerFunc {
	var records []dns.RR
	for _, line := range lines {
		record, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	return func(w dns.ResponseWriter, m *dns.Msg) {
		reply := new(dns.Msg).SetRcode(m, dns.RcodeNameError)
		for name, hops := m.Question[0].Name, 0; name != "" && hops < 4; hops++ {
			next := ""
			for _, record := range records {
				if !strings.EqualFold(record.Header().Name, name) {
					continue
				}
				reply.Rcode = dns.RcodeSuccess
				alias, isAlias := record.(*dns.CNAME)
				if isAlias || record.Header().Rrtype == m.Question[0].Qtype {
					reply.Answer = append(reply.Answer, dns.Copy(record))
				}
				if isAlias && recursive {
					next = alias.Target
				}
			}
			name = next
		}
		if w.LocalAddr().Network() == "udp" && m.IsEdns0() != nil {
			reply.Truncate(int(m.IsEdns0().UDPSize()))
		}
		_ = w.WriteMsg(reply)
	}
}

func failing(rcode int) dns.HandlerFunc {
	return func(w dns.ResponseWriter, m *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetRcode(m, rcode)) }
}

func silent(dns.ResponseWriter, *dns.Msg) {}

// when sends some questions to one handler, and the rest to another.
func when(matches func(*dns.Msg) bool, then, otherwise dns.HandlerFunc) dns.HandlerFunc {
	return func(w dns.ResponseWriter, m *dns.Msg) {
		if matches(m) {
			then(w, m)
		} else {
			otherwise(w, m)
		}
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// newResolver has files of its own, and can reach only the given servers. Its resolv.conf names the first of them.
func newResolver(t *testing.T, resolvConf string, servers ...*server) *Resolver {
	dir := t.TempDir()
	o := Options{ResolvConf: filepath.Join(dir, "resolv.conf"), Hosts: filepath.Join(dir, "hosts")}
	o.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !slices.ContainsFunc(servers, func(s *server) bool { return s.address.String() == address }) {
			t.Errorf("dialled %s", address)
			return nil, errors.New("not one of the test's servers")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	if len(servers) > 0 {
		resolvConf = fmt.Sprintf("nameserver %s\n%s", servers[0].address, resolvConf)
	}
	write(t, o.ResolvConf, resolvConf)
	return New(o)
}

// check wants addresses and a TTL, such as "[127.0.0.1] 30s", or else part of an error after a "!".
func check(t *testing.T, r *Resolver, name string, family Family, config *Config, want string) {
	t.Helper()
	answer, err := r.Lookup(t.Context(), name, family, config)
	if part, fails := strings.CutPrefix(want, "!"); fails && err != nil && strings.Contains(err.Error(), part) {
		return
	}
	if got := fmt.Sprint(answer.Addrs, answer.TTL); err != nil || got != want {
		t.Errorf("%s in family %d: got %s, error %v; want %s", name, family, got, err, want)
	}
}

func checkAsked(t *testing.T, s *server, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, s.questions()); diff != "" {
		t.Errorf("questions (-want +got):\n%s", diff)
	}
}

const (
	webRecord = "web.test. 30 A 127.0.0.4"
	web       = "[127.0.0.4] 30s"
	empty     = "[] 0s"
)

func TestFamilies(t *testing.T) {
	r := newResolver(t, "", serve(t, zone(t, true, "both.test. 30 A 127.0.0.4", "both.test. 40 A 127.0.0.5", "both.test. 40 A 127.0.0.5",
		"both.test. 20 AAAA ::1", webRecord, "six.test. 20 AAAA ::1")))
	const four, six = "[127.0.0.4 127.0.0.5] 30s", "[::1] 20s"
	for name, wants := range map[string][5]string{
		"both.test": {Auto: six, V4Only: four, V6Only: six, V4Preferred: four, All: "[127.0.0.4 127.0.0.5 ::1] 20s"},
		"WEB.test":  {Auto: web, V4Only: web, V6Only: empty, V4Preferred: web, All: web},
		"six.test":  {Auto: six, V4Only: empty, V6Only: six, V4Preferred: six, All: six},
		"127.0.0.9": {"[127.0.0.9] 0s", "[127.0.0.9] 0s", empty, "[127.0.0.9] 0s", "[127.0.0.9] 0s"},
		"localhost": {"[::1] 0s", "[127.0.0.1] 0s", "[::1] 0s", "[127.0.0.1] 0s", "[127.0.0.1 ::1] 0s"},
	} {
		for family, want := range wants {
			check(t, r, name, Family(family), nil, want)
		}
	}
}

func TestF20_SilenceAndRefusalsAreErrors(t *testing.T) {
	quick := &Config{Timeout: 20 * time.Millisecond, Tries: 1}
	check(t, newResolver(t, "", serve(t, silent)), "web.test", All, quick, "!timeout")
	check(t, newResolver(t, "", serve(t, failing(dns.RcodeServerFailure))), "web.test", Auto, nil, "!SERVFAIL")
	check(t, newResolver(t, "", serve(t, failing(dns.RcodeRefused))), "web.test", V4Only, nil, "!REFUSED")
	check(t, newResolver(t, ""), "web..test", Auto, nil, "!not a valid host name")

	// Having no IPv6 address says nothing about the IPv4 ones. But any address is better than none.
	isA := func(m *dns.Msg) bool { return m.Question[0].Qtype == dns.TypeA }
	r := newResolver(t, "", serve(t, when(isA, failing(dns.RcodeServerFailure), zone(t, true, webRecord, "six.test. 5 AAAA ::1"))))
	for _, family := range []Family{Auto, V4Preferred, All} {
		check(t, r, "web.test", family, nil, "!SERVFAIL")
		check(t, r, "six.test", family, nil, "[::1] 5s")
	}
}

func TestF21_NoRecordsIsAnEmptyAnswer(t *testing.T) {
	r := newResolver(t, "search a.test", serve(t, zone(t, true, "text.test. 30 TXT hello", "dangling.test. 30 CNAME gone.test.")))
	for _, name := range []string{"text.test", "gone.test", "dangling.test"} {
		check(t, r, name, All, nil, empty)
	}
}

func TestSearchDomains(t *testing.T) {
	for _, test := range []struct {
		name   string
		config *Config
		want   string
		asked  string
	}{
		{"web", nil, web, "web.a.test. web.test."},
		{"web.test", nil, web, "web.test.a.test. web.test.test. web.test."},
		{"x.web.test", nil, empty, "x.web.test. x.web.test.a.test. x.web.test.test."},
		{"web.", nil, empty, "web."},
		{"web", &Config{NoSearch: true}, empty, "web."},
	} {
		s := serve(t, zone(t, true, webRecord))
		check(t, newResolver(t, "domain old.test\nsearch a.test test. # no.test\noptions edns0 ndots:2", s), test.name, V4Only, test.config, test.want)
		var want []string
		for name := range strings.FieldsSeq(test.asked) {
			want = append(want, "udp A "+name)
		}
		checkAsked(t, s, want...)
	}
}

func TestSearchGoesOnAfterARefusalButNotAfterSilence(t *testing.T) {
	inFirst := func(m *dns.Msg) bool { return strings.HasSuffix(m.Question[0].Name, ".a.test.") }
	r := newResolver(t, "search a.test test", serve(t, when(inFirst, failing(dns.RcodeServerFailure), zone(t, true, webRecord))))
	check(t, r, "web", Auto, nil, web)
	check(t, r, "other", Auto, nil, "!SERVFAIL")
	r = newResolver(t, "search a.test test", serve(t, when(inFirst, silent, zone(t, true, webRecord))))
	check(t, r, "web", V4Only, &Config{Timeout: 20 * time.Millisecond}, "!timeout")
}

func TestAliases(t *testing.T) {
	for _, recursive := range []bool{true, false} {
		r := newResolver(t, "", serve(t, zone(t, recursive, webRecord, "a.test. 60 CNAME b.test.", "b.test. 7 CNAME Web.test.", "loop.test. 5 CNAME loop.test.")))
		check(t, r, "a.test", Auto, nil, "[127.0.0.4] 7s")
		check(t, r, "loop.test", V4Only, nil, "!too many CNAME")
	}
}

func TestTCP(t *testing.T) {
	var records []string
	for i := range 250 {
		records = append(records, fmt.Sprint("big.test. 30 A 127.0.1.", i))
	}
	s := serve(t, zone(t, true, append(records, webRecord)...))
	r := newResolver(t, "", s)
	if answer, err := r.Lookup(t.Context(), "big.test", V4Only, nil); err != nil || len(answer.Addrs) != len(records) {
		t.Errorf("got %d addresses, error %v", len(answer.Addrs), err)
	}
	check(t, r, "web.test", V4Only, &Config{TCP: true}, web)
	checkAsked(t, s, "udp A big.test.", "tcp A big.test.", "tcp A web.test.")
}

func TestStrayRepliesAndRecordsArePassedOver(t *testing.T) {
	other, _ := dns.NewRR("other.test. 1 A 127.0.0.66")
	right, _ := dns.NewRR(webRecord)
	s := serve(t, func(w dns.ResponseWriter, m *dns.Msg) {
		stale := new(dns.Msg).SetRcode(m, dns.RcodeNameError)
		stale.Id++
		reply := new(dns.Msg).SetReply(m)
		reply.Answer = []dns.RR{other, right}
		_, _ = w.Write([]byte("junk"))
		_ = w.WriteMsg(stale)
		_ = w.WriteMsg(reply)
	})
	check(t, newResolver(t, "", s), "web.test", V4Only, nil, web)
}

func TestServerWithoutEDNS(t *testing.T) {
	s := serve(t, when(func(m *dns.Msg) bool { return m.IsEdns0() != nil }, failing(dns.RcodeFormatError), zone(t, true, webRecord)))
	check(t, newResolver(t, "", s), "web.test", V4Only, nil, web)
}

func TestChoiceOfServer(t *testing.T) {
	system, broken, own := serve(t, zone(t, true, webRecord)), serve(t, failing(dns.RcodeRefused)), serve(t, zone(t, true, "web.test. 9 A 127.0.0.9"))
	r := newResolver(t, "", system, broken, own)
	config := &Config{Servers: []netip.AddrPort{broken.address, own.address}}
	check(t, r, "web.test", V4Only, config, "[127.0.0.9] 9s")
	config.Rotate = true
	for range 4 {
		check(t, r, "web.test", V4Only, config, "[127.0.0.9] 9s")
	}
	if n := len(broken.questions()); n != 3 {
		t.Errorf("the first server was asked %d times, want once and then every other time", n)
	}
	config.ServersAsFallback = true
	check(t, r, "web.test", V4Only, config, web)
	write(t, r.system.path, "")
	check(t, r, "web.test", V4Only, config, "[127.0.0.9] 9s")
}

func TestHostsFile(t *testing.T) {
	s := serve(t, zone(t, true, webRecord, "web.test. 5 AAAA ::1"))
	r := newResolver(t, "", s)
	write(t, r.hosts.path, "# comment\n127.0.0.7 Web.Test alias # other\nbad web.test\n127.0.0.8\tweb.test\r\n127.0.0.7 web.test\n")
	check(t, r, "web.test.", Auto, nil, "[127.0.0.7 127.0.0.8] 0s")
	check(t, r, "alias", All, nil, "[127.0.0.7] 0s")
	checkAsked(t, s)
	check(t, r, "web.test", V6Only, nil, "[::1] 5s")
	write(t, r.hosts.path, "127.0.0.7 alias\n")
	check(t, r, "web.test", V4Only, nil, web)
}

func TestUnroutableFamiliesAreLeftOut(t *testing.T) {
	r := newResolver(t, "", serve(t, zone(t, true, webRecord, "web.test. 5 AAAA 2001:db8::1")))
	r.interfaces = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.IPv6loopback}, &net.IPNet{IP: net.IPv4(192, 0, 2, 1)}}, nil
	}
	check(t, r, "web.test", Auto, &Config{RoutableOnly: true}, web)
}

func TestCancellingEndsALookUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newResolver(t, "", serve(t, func(dns.ResponseWriter, *dns.Msg) { cancel() }))
	if _, err := r.Lookup(ctx, "web.test", All, &Config{Timeout: time.Hour}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDeadServerIsTriedOnceInALookUp(t *testing.T) {
	dead, live := netip.MustParseAddrPort("127.0.0.1:1"), serve(t, zone(t, true, webRecord))
	r, tries := newResolver(t, "search a.test b.test test", live), 0
	dial := r.dial
	r.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != dead.String() {
			return dial(ctx, network, address)
		}
		tries++
		return nil, os.ErrDeadlineExceeded
	}
	check(t, r, "web", Auto, &Config{Servers: []netip.AddrPort{dead, live.address}}, web)
	if tries != 1 {
		t.Errorf("the look-up waited for the dead server %d times", tries)
	}
}
