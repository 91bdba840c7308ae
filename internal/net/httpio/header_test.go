package httpio

import (
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/http/httpguts"
)

func TestHeaderKeepsItsOrder(t *testing.T) {
	var fields []Field
	var want []Entry
	for i := 30; i > 0; i-- {
		fields = append(fields, Field{strconv.Itoa(i), "first"})
		want = append(want, Entry{strconv.Itoa(i), []string{"first"}})
	}
	for range 2 {
		h := maps.Clone(NewHeader(fields, 0))
		_ = append(h["30"], "must not reach the next field")
		if diff := cmp.Diff(want, Ordered(nil, h)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		fields = append(fields, Field{"29", "second"})
		want[1].Values = append(want[1].Values, "second")
	}
}

func FuzzFieldChecks(f *testing.F) {
	for _, seed := range []string{"", "host", "Content-Type", "CONTENT-type", "a b", "\x7f", "é", "[::1]:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		canonical, valid := CanonicalName(s)
		lower, _ := LowerName(s)
		if valid != httpguts.ValidHeaderFieldName(s) || valid && (canonical != http.CanonicalHeaderKey(s) || lower != strings.ToLower(s)) {
			t.Errorf("the name %q gives %q, %q and %t", s, canonical, lower, valid)
		}
		if ValidValue(s) != httpguts.ValidHeaderFieldValue(s) || ValidHost(s) != (s != "" && httpguts.ValidHostHeader(s)) {
			t.Errorf("%q is judged differently by net/http", s)
		}
	})
}

func TestValidValueJudgesEveryByteAtEveryPlace(t *testing.T) {
	for _, filler := range []string{" ", "~", "\x80", "\xff"} {
		for c := range 256 {
			for place := range 19 {
				value := []byte(strings.Repeat(filler, 19))
				value[place] = byte(c)
				if want := c == '\t' || c >= ' ' && c != 0x7f; ValidValue(string(value)) != want {
					t.Fatalf("%q: want %v", value, want)
				}
			}
		}
	}
}
