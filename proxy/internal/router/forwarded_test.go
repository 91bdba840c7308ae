package router

import (
	"net/netip"
	"strings"
	"testing"
)

func FuzzForwardedFor(f *testing.F) {
	f.Add("192.0.2.1, ::1,junk", uint8(1))
	f.Add("192.0.2.1", uint8(1))
	f.Fuzz(func(t *testing.T, list string, skip uint8) {
		var want netip.Addr
		if hops := strings.Split(list, ","); int(skip) < len(hops) {
			want, _ = netip.ParseAddr(strings.TrimSpace(hops[len(hops)-1-int(skip)]))
		}
		if got := forwardedFor(list, int(skip)); got != want.WithZone("") {
			t.Fatalf("hop %d of %q is %v, want %v", skip, list, got, want)
		}
	})
}
