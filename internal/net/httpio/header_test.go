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
	for last := range 29 {
		keepsOrder(t, last)
	}
}

func TestARoomIsReusedOnlyOnceCleared(t *testing.T) {
	var room Room
	interim := room.Header([]Field{{"Link", "a"}}, 0)
	room.Header([]Field{{"Old", "b"}, {"Old", "c"}}, 0)
	room = room.Cleared()
	next := room.Header([]Field{{"New", "d"}}, 0)
	if diff := cmp.Diff([]http.Header{{"Link": {"a"}}, {"New": {"d"}}}, []http.Header{interim, next}); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if n := testing.AllocsPerRun(10, func() { room = room.Cleared(); room.Header([]Field{{"New", "e"}}, 0) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// keepsOrder tries the names from 30 down to the one after last.
func keepsOrder(t *testing.T, last int) {
	var fields []Field
	var want []Entry
	for i := 30; i > last; i-- {
		fields = append(fields, Field{strconv.Itoa(i), "first"})
		want = append(want, Entry{strconv.Itoa(i), []string{"first"}})
	}
	for range 2 {
		h := maps.Clone(NewHeader(fields, 0))
		_ = append(h["30"], "must not reach the next field")
		var order Order
		var got []Entry
		order.Read(h)
		for i := range order.Len() {
			got = append(got, Entry{order.At(i).Name, order.Get(order.At(i).Name)})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		fields = append(fields, Field{"29", "second"})
		want[1].Values = append(want[1].Values, "second")
	}
}

func FuzzFieldChecks(f *testing.F) {
	for _, seed := range []string{"", "host", "Content-Type", "CONTENT-type", "a b", "\x7f", "é", "[::1]:80", "eTag: \"1\"\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		canonical, valid := CanonicalName(s)
		lower, _ := LowerName(s)
		if valid != httpguts.ValidHeaderFieldName(s) || valid && (canonical != http.CanonicalHeaderKey(s) || lower != strings.ToLower(s)) {
			t.Errorf("the name %q gives %q, %q and %t", s, canonical, lower, valid)
		}
		if name := CutName(s); name != "" && !strings.HasPrefix(http.CanonicalHeaderKey(s[:len(name)])+s[len(name):], name+":") {
			t.Errorf("%q is taken to start with the name %q", s, name)
		}
		if ValidValue(s) != httpguts.ValidHeaderFieldValue(s) || ValidHost(s) != (s != "" && httpguts.ValidHostHeader(s)) {
			t.Errorf("%q is judged differently by net/http", s)
		}
	})
}

func TestCutNameIgnoresOnlyCase(t *testing.T) {
	for _, common := range commonNames {
		for place := range len(common.lower) {
			for c := range 256 {
				line := []byte(common.lower + ": value\r\n\r\n")
				line[place] = byte(c)
				name, _, _ := strings.Cut(string(line), ":")
				want := http.CanonicalHeaderKey(name)
				if _, ok := CommonLower(want); !ok {
					want = ""
				}
				if got := CutName(string(line)); got != want {
					t.Fatalf("%q starts with %q, want %q", line, got, want)
				}
			}
		}
	}
}

func TestOnlyOrdinaryEntriesAreAppendedUnjudged(t *testing.T) {
	for _, e := range []Entry{
		{"Host", []string{"a"}}, {"Content-Length", []string{"1"}}, {"Transfer-Encoding", []string{"chunked"}}, {"Connection", []string{"close"}},
		{"Upgrade", []string{"a"}}, {"Expect", []string{"a"}}, {"etag", []string{"a"}}, {"Etag", []string{"a", "b"}}, {"", []string{"a"}},
	} {
		var line []byte
		if e.AppendOrdinary(&line) || len(line) > 0 {
			t.Errorf("%v is appended as %q", e, line)
		}
	}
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
				for _, v := range []string{string(value), string(value[:place+1])} {
					line, plain := []byte("before"), c >= ' ' && c != 0x7f
					want := map[bool]string{false: "before", true: "beforeetag: " + v + "\r\n"}[plain]
					if ok := (&Entry{"Etag", []string{v}}).AppendOrdinary(&line); ok != plain || string(line) != want {
						t.Fatalf("%q is appended as %q, %t", v, line, ok)
					}
				}
				if got, control := PlainLength(string(value)), c < ' ' || c == 0x7f; control && got != place || !control && got != len(value) {
					t.Fatalf("%q: the plain length is %d", value, got)
				}
			}
		}
	}
}
