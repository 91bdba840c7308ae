package chainmatch

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

type criteria = listenerv3.FilterChainMatch

func build(matches []*criteria) (*Table, error) {
	t, r := new(Table), config.NewReport()
	for i, m := range matches {
		t.Add(i, m, r.Index("filter_chains", i))
	}
	r.Fail("filter_chains", t.Err())
	return t, r.Err()
}

func parse(t *testing.T, texts ...string) (matches []*criteria) {
	t.Helper()
	for _, text := range texts {
		m := new(criteria)
		if err := prototext.Unmarshal([]byte(text), m); err != nil {
			t.Fatal(err)
		}
		matches = append(matches, m)
	}
	return matches
}

func TestFind(t *testing.T) {
	table, err := build(parse(t,
		``,
		`destination_port {value: 443} server_names: "*.web.test"`,
		`destination_port {value: 443} server_names: "A.web.test" transport_protocol: "tls"`,
		`destination_port {value: 443} server_names: "*.test"`,
		`application_protocols: "h2"`,
		`application_protocols: "http/1.1"`,
		`prefix_ranges {address_prefix: "10.1.2.3" prefix_len {value: 8}}`,
		`prefix_ranges {address_prefix: "10.1.0.0" prefix_len {value: 16}} source_type: EXTERNAL`,
	))
	if err != nil {
		t.Fatal(err)
	}
	at := netip.MustParseAddrPort
	secure, plain := at("192.0.2.1:443"), at("192.0.2.1:80")
	for name, c := range map[string]struct {
		conn Conn
		want int
	}{
		"exact name":                      {Conn{Destination: secure, ServerName: "a.web.test", Transport: "tls"}, 2},
		"no going back to the wildcard":   {Conn{Destination: secure, ServerName: "a.web.test", Transport: "raw_buffer"}, -1},
		"longest wildcard":                {Conn{Destination: secure, ServerName: "x.y.web.test"}, 1},
		"a wildcard needs a label":        {Conn{Destination: secure, ServerName: "web.test"}, 3},
		"no going back to any port":       {Conn{Destination: secure, ServerName: "other"}, -1},
		"the client's order of protocols": {Conn{Destination: plain, Protocols: []string{"x", "http/1.1", "h2"}}, 5},
		"short prefix":                    {Conn{Destination: at("10.2.0.1:80")}, 6},
		"long prefix":                     {Conn{Destination: at("10.1.0.1:80"), Source: at("10.9.9.9:1")}, 7},
		"the same address is local":       {Conn{Destination: at("10.1.0.1:80"), Source: at("10.1.0.1:1")}, -1},
		"unix socket":                     {Conn{}, 0},
	} {
		if got, ok := table.Find(c.conn); got != c.want || ok != (c.want >= 0) {
			t.Errorf("%s: got chain %d, %v; want %d", name, got, ok, c.want)
		}
	}
}

func TestRejects(t *testing.T) {
	var wide strings.Builder
	for i := range 200 {
		fmt.Fprintf(&wide, `server_names: "n%d" application_protocols: "p%d" source_ports: %d `, i, i, i+1)
	}
	for want, texts := range map[string][]string{
		"filter_chains[1]: overlaps the match of filter_chains[0]": {`server_names: ["a", "b"]`, `server_names: ["c", "B"]`},
		"filter_chains[0].server_names[1]: a wildcard":             {`server_names: ["a", "b*.test"]`},
		"filter_chains[0].prefix_ranges[0].address_prefix":         {`prefix_ranges {address_prefix: "web"}`},
		"more than 1048576 entries":                                {wide.String()},
	} {
		if _, err := build(parse(t, texts...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// model narrows the list of chains one criterion at a time. A criterion scores how specifically a chain matches: 0 if
// the chain does not set it, and less if it does not match.
func model(matches []*criteria, c Conn) []int {
	address := func(ranges []*corev3.CidrRange, ip netip.Addr) int {
		return best(ranges, func(r *corev3.CidrRange) int {
			bits := int(r.GetPrefixLen().GetValue())
			return score(netip.PrefixFrom(netip.MustParseAddr(r.GetAddressPrefix()), bits).Contains(ip), bits+1)
		})
	}
	local := c.Source.Addr().IsLoopback() || c.Source.Addr() == c.Destination.Addr()
	left := make([]int, len(matches))
	for i := range left {
		left[i] = i
	}
	for _, criterion := range []func(*criteria) int{
		func(m *criteria) int { return equal(m.GetDestinationPort().GetValue(), uint32(c.Destination.Port())) },
		func(m *criteria) int { return address(m.GetPrefixRanges(), c.Destination.Addr()) },
		func(m *criteria) int {
			return best(m.GetServerNames(), func(name string) int {
				return max(score(name == c.ServerName, 1000), score(name[0] == '*' && strings.HasSuffix(c.ServerName, name[1:]), len(name)))
			})
		},
		func(m *criteria) int { return equal(m.GetTransportProtocol(), c.Transport) },
		func(m *criteria) int {
			return best(m.GetApplicationProtocols(), func(p string) int {
				return score(slices.Contains(c.Protocols, p), 1000-slices.Index(c.Protocols, p))
			})
		},
		func(m *criteria) int { return address(m.GetDirectSourcePrefixRanges(), c.Source.Addr()) },
		func(m *criteria) int { return equal(int(m.GetSourceType()), map[bool]int{true: 1, false: 2}[local]) },
		func(m *criteria) int { return address(m.GetSourcePrefixRanges(), c.Source.Addr()) },
		func(m *criteria) int {
			return best(m.GetSourcePorts(), func(p uint32) int { return equal(p, uint32(c.Source.Port())) })
		},
	} {
		top := max(0, best(left, func(i int) int { return criterion(matches[i]) }))
		left = slices.DeleteFunc(left, func(i int) bool { return criterion(matches[i]) != top })
	}
	return left
}

func score(matches bool, points int) int {
	if matches {
		return points
	}
	return -1
}

func equal[T comparable](want, got T) int {
	if want == *new(T) {
		return 0
	}
	return score(want == got, 1)
}

func best[T any](values []T, points func(T) int) int {
	top := score(len(values) == 0, 0)
	for _, v := range values {
		top = max(top, points(v))
	}
	return top
}

// dice makes choices from the fuzzer's bytes.
type dice []byte

func pick[T any](d *dice, from ...T) T {
	if len(*d) == 0 {
		return from[0]
	}
	n := int((*d)[0])
	*d = (*d)[1:]
	return from[n%len(from)]
}

func some[T any](d *dice, from ...T) (chosen []T) {
	for range pick(d, 0, 0, 0, 0, 1, 2) {
		i := pick(d, 0, 1, 2, 3, 4, 5) % len(from)
		chosen, from = append(chosen, from[i]), slices.Delete(from, i, i+1)
	}
	return chosen
}

func (d *dice) ranges() (ranges []*corev3.CidrRange) {
	for _, text := range some(d, "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "127.0.0.1/32", "::/0", "fd00::/8") {
		p := netip.MustParsePrefix(text)
		ranges = append(ranges, &corev3.CidrRange{AddressPrefix: p.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(p.Bits()))})
	}
	return ranges
}

func (d *dice) address() netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(pick(d, "10.1.0.1", "10.2.0.1", "127.0.0.1", "fd00::1", "::1")), pick[uint16](d, 1, 2, 3))
}

func FuzzFind(f *testing.F) {
	seeds := rand.NewChaCha8([32]byte{})
	for range 200 {
		seed := make([]byte, 400)
		_, _ = seeds.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		d := new(dice(data))
		var matches []*criteria
		for range pick(d, 1, 2, 4, 8, 12) {
			matches = append(matches, &criteria{
				DestinationPort: pick(d, nil, nil, wrapperspb.UInt32(1), wrapperspb.UInt32(2)),
				PrefixRanges:    d.ranges(), DirectSourcePrefixRanges: d.ranges(), SourcePrefixRanges: d.ranges(),
				ServerNames:          some(d, "a.web.test", "web.test", "*.web.test", "*.test"),
				TransportProtocol:    pick(d, "", "", "tls", "raw_buffer"),
				ApplicationProtocols: some(d, "h2", "http/1.1", "istio"),
				SourceType:           listenerv3.FilterChainMatch_ConnectionSourceType(pick(d, 0, 0, 0, 1, 2)),
				SourcePorts:          some[uint32](d, 1, 2, 3),
			})
		}
		table, err := build(matches)
		if err != nil {
			return
		}
		for len(*d) > 0 {
			c := Conn{
				Destination: d.address(), Source: d.address(), ServerName: pick(d, "", "a.web.test", "b.web.test", "web.test", "test"),
				Transport: pick(d, "tls", "raw_buffer"), Protocols: some(d, "h2", "http/1.1", "istio", "x"),
			}
			var got []int
			if n, ok := table.Find(c); ok {
				got = append(got, n)
			}
			if want := model(matches, c); !slices.Equal(got, want) {
				t.Fatalf("%+v: got chain %v, want %v, of %v", c, got, want, matches)
			}
		}
	})
}

func BenchmarkFind(b *testing.B) {
	var matches []*criteria
	for i := range 10000 {
		matches = append(matches, &criteria{ServerNames: []string{fmt.Sprintf("*.s%d.test", i)}, TransportProtocol: "tls"})
	}
	table, _ := build(matches)
	c := Conn{ServerName: "a.s5000.test", Transport: "tls", Protocols: []string{"h2"}}
	b.ReportAllocs()
	for b.Loop() {
		table.Find(c)
	}
}
