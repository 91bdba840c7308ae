package compressor

import (
	"slices"
	"testing"
)

// FuzzAcceptEncoding checks that no coding is chosen that the client has refused or never named.
func FuzzAcceptEncoding(f *testing.F) {
	for _, seed := range []string{"gzip", "gzip;q=0, *", "br;q=1e-9,identity;q=", ",;,"} {
		f.Add(seed)
	}
	gzip := &compressor{library: &library{coding: "gzip"}, responses: new(direction)}
	f.Fuzz(func(t *testing.T, header string) {
		wanted := preferences([]string{header})
		named := slices.ContainsFunc(wanted, func(p preference) bool { return p.weight > 0 && (p.coding == "gzip" || p.coding == "*") })
		winner, _ := (&offer{[]string{header}, []*compressor{gzip}}).choose(nil)
		if winner != nil && (!named || slices.Contains(wanted, preference{"gzip", 0})) {
			t.Errorf("gzip was chosen for %q", header)
		}
	})
}
