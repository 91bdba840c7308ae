package assignment

import (
	"net/netip"
	"testing"
)

func TestIPAddressesComeBackWhole(t *testing.T) {
	seen := map[Address]string{{}: "no address"}
	for _, text := range []string{
		"0.0.0.0:0", "255.255.255.255:65535", "127.0.0.1:80", "127.0.0.1:81", "[::]:0", "[::ffff:127.0.0.1]:80", "[::1:7f00:1:50]:80",
		"[2001:db8::1]:80", "[2001:db8::1]:81", "[2001:db8::2]:80", "[2001:db8:0:1::1]:80", "[fe80::1]:80", "[fe80::1%lo]:80",
	} {
		want := netip.MustParseAddrPort(text)
		a := IPAddress(want)
		if a.AddrPort() != want || a.Port() != want.Port() || a.String() != text || a.IsZero() || a.IsUnix() || a.IsName() {
			t.Errorf("%s comes back as %s", text, a)
		}
		if moved := a.WithPort(9); moved != IPAddress(netip.AddrPortFrom(want.Addr(), 9)) {
			t.Errorf("%s at port 9 is %s", text, moved)
		}
		if other, taken := seen[a]; taken {
			t.Errorf("%s equals %s", text, other)
		}
		seen[a] = text
	}
}
