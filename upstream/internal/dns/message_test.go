package dns

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/dns/dnsmessage"
)

// packedReply is a compressed answer to a question for the A records of web.test, whose id is 7.
func packedReply(t testing.TB, answers, authority []string) []byte {
	m := new(dns.Msg).SetQuestion("web.test.", dns.TypeA).SetEdns0(defaultUDPSize, false)
	m.Id, m.Response, m.Compress = 7, true, true
	for section, lines := range map[*[]dns.RR][]string{&m.Answer: answers, &m.Ns: authority} {
		for _, line := range lines {
			record, err := dns.NewRR(line)
			if err != nil {
				t.Fatal(err)
			}
			*section = append(*section, record)
		}
	}
	wire, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

var webQuestion = question{id: 7, name: "web.test.", kind: dnsmessage.TypeA}

func TestRecordsThatAreNotNeededAreNotJudged(t *testing.T) {
	wire := packedReply(t, []string{`a\.b.test. 1 A 127.0.0.2`, `web.test. 1 TXT "x"`, "WEB.test. 4294967295 A 127.0.0.1"},
		[]string{`test. 1 SOA ns.test. first\.last.test. 1 1 1 1 1`})
	want := []record{{name: "WEB.test.", kind: dnsmessage.TypeA, addr: netip.MustParseAddr("127.0.0.1")}}
	if m := webQuestion.reply(wire); m == nil || m.malformed || !m.soa || !slices.Equal(m.answers, want) {
		t.Errorf("got %+v", m)
	}
	for size := range len(wire) {
		if m := webQuestion.reply(wire[:size:size]); m != nil && !m.malformed {
			t.Errorf("the first %d of %d bytes pass for a reply", size, len(wire))
		}
	}
}

func TestValidNames(t *testing.T) {
	long := strings.Repeat(strings.Repeat("a", 63)+".", 3)
	for _, name := range []string{"", "a", "a.", "a..", ".a", "_a._b.c", long + strings.Repeat("a", 61), long + strings.Repeat("a", 62), "a" + long} {
		_, err := newQuestion(full(name), dnsmessage.TypeA, 0)
		if got := validName(name); got != (err == nil && name != "") {
			t.Errorf("%q: valid is %v, and its question gives %v", name, got, err)
		}
	}
}

// FuzzReply finds no address in a reply that another parser does not find there.
func FuzzReply(f *testing.F) {
	f.Add(packedReply(f, []string{"web.test. 1 CNAME a.test.", "a.test. 1 A 127.0.0.1", "a.test. 1 AAAA ::1", "a.test. 1 SRV 1 2 3 b.test."}, []string{"test. 1 NS ns.test."}))
	f.Fuzz(func(t *testing.T, wire []byte) {
		var reference dns.Msg
		m := webQuestion.reply(wire)
		if m == nil || m.malformed || reference.Unpack(wire) != nil {
			return
		}
		for _, r := range m.answers {
			if r.kind == dnsmessage.TypeA && !slices.ContainsFunc(reference.Answer, func(other dns.RR) bool {
				a, ok := other.(*dns.A)
				return ok && a.A.Equal(r.addr.AsSlice())
			}) {
				t.Errorf("%v is not in %v", r.addr, reference.Answer)
			}
		}
	})
}
