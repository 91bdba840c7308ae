package route

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/config"
)

func FuzzGRPCTimeout(f *testing.F) {
	for _, seed := range []string{"1S", "99999999H", "123456789n", "-1m", "+1m", "5", "0u", "10M"} {
		f.Add(seed)
	}
	grammar, units := regexp.MustCompile(`^[0-9]{1,8}[HMSmun]$`), strings.NewReplacer("H", "h", "M", "m", "S", "s", "m", "ms", "u", "us", "n", "ns")
	f.Fuzz(func(t *testing.T, text string) {
		got, ok := grpcTimeout(text)
		if ok != grammar.MatchString(text) {
			t.Fatalf("%q: valid is %t", text, ok)
		}
		want, err := time.ParseDuration(units.Replace(text))
		if err != nil {
			want = 1<<63 - 1 // it overflows
		}
		if ok && got != min(want, config.Forever) {
			t.Fatalf("%q gives %v, want %v", text, got, want)
		}
	})
}

func TestFormatGRPCTimeout(t *testing.T) {
	for ms, want := range map[int64]string{1: "1m", 99_999_999: "99999999m", 100_000_000: "100000S", 1e11: "1666666M", 9e12: "2500000H"} {
		if got := FormatGRPCTimeout(ms); got != want {
			t.Errorf("%d ms: got %s, want %s", ms, got, want)
		}
	}
}
