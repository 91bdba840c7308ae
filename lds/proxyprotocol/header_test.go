package proxyprotocol

import (
	"fmt"
	"strings"
	"testing"
)

const (
	signature = "\r\n\r\n\x00\r\nQUIT\n"
	addresses = "\xc0\x00\x02\x01\xc0\x00\x02\x02\x00\x0b\x00\x16"
)

var headers = []struct{ name, wire, want string }{
	{"IPv4", "PROXY TCP4 192.0.2.1 192.0.2.2 11 22\r\n", "192.0.2.1:11 192.0.2.2:22 []"},
	{"IPv6", "PROXY TCP6 2001:db8::1 2001:db8::2 11 22\r\n", "[2001:db8::1]:11 [2001:db8::2]:22 []"},
	{"unknown", "PROXY UNKNOWN whatever\r\n", "invalid AddrPort invalid AddrPort []"},
	{"binary", signature + "\x21\x11\x00\x0c" + addresses, "192.0.2.1:11 192.0.2.2:22 []"},
	{"with a TLV", signature + "\x21\x11\x00\x11" + addresses + "\x02\x00\x02hi", "192.0.2.1:11 192.0.2.2:22 [{2 [104 105]}]"},
	{"local, whose addresses do not count", signature + "\x20\x11\x00\x0c" + addresses, "invalid AddrPort invalid AddrPort []"},
	{"no CR", "PROXY TCP4 192.0.2.1 192.0.2.2 11 22\n", "error"},
	{"mixed families", "PROXY TCP4 2001:db8::1 192.0.2.2 11 22\r\n", "error"},
	{"a port out of range", "PROXY TCP4 192.0.2.1 192.0.2.2 65536 22\r\n", "error"},
	{"a multicast source", "PROXY TCP4 224.0.0.1 192.0.2.2 11 22\r\n", "error"},
	{"no destination", "PROXY TCP4 192.0.2.1 0.0.0.0 11 22\r\n", "error"},
	{"a cut TLV", signature + "\x21\x11\x00\x11" + addresses + "\x02\x00\x03hi", "error"},
	{"cut addresses", signature + "\x21\x11\x00\x04" + addresses[:4], "error"},
	{"unix addresses", signature + "\x21\x31\x00\xd8" + strings.Repeat("a", 216), "error"},
	{"version 3", signature + "\x31\x11\x00\x0c" + addresses, "error"},
	{"an endless line", "PROXY " + strings.Repeat("x", maxLine-6), "too long"},
	{"a size past the limit", signature + "\x21\x11\x10\x01", "too long"},
	{"a request", "PU", "none"},
}

func outcome(data []byte) string {
	f, decided := measure(data)
	switch {
	case !decided:
		return "undecided"
	case !f.signed:
		return "none"
	case f.size == 0:
		return "too long"
	}
	h, err := parse(data[:f.size])
	if err != nil {
		return "error"
	}
	return fmt.Sprint(h.source, " ", h.destination, " ", h.tlvs)
}

func TestHeaderIsDecidedAtItsLastByte(t *testing.T) {
	for _, h := range headers {
		for _, rest := range []string{"", "data\r\n"} {
			if got := outcome([]byte(h.wire + rest)); got != h.want {
				t.Errorf("%s, before %q: got %s, want %s", h.name, rest, got, h.want)
			}
		}
		for n := range len(h.wire) {
			if got := outcome([]byte(h.wire[:n])); got != "undecided" {
				t.Errorf("%s, after %d bytes: %s", h.name, n, got)
			}
		}
	}
}

// FuzzHeader requires that how the bytes are split into packets changes nothing, and that the limit brings a decision.
func FuzzHeader(f *testing.F) {
	for _, h := range headers {
		f.Add([]byte(h.wire), uint16(len(h.wire)/2))
	}
	f.Fuzz(func(t *testing.T, data []byte, split uint16) {
		whole, first := outcome(data), outcome(data[:min(len(data), int(split))])
		if first != "undecided" && first != whole || whole == "undecided" && len(data) >= maxHeader {
			t.Errorf("%d bytes gave %s, and all gave %s", split, first, whole)
		}
	})
}
