package matcher

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/stream"
)

func TestHeader(t *testing.T) {
	values := [][]string{nil, {""}, {"Ab"}, {"5"}, {"A", "b"}}
	for cfg, want := range map[string]string{ // y for each of the values that matches
		``:                                     "-yyyy",
		`present_match: false`:                 "y----",
		`present_match: true invert_match: 1`:  "y----",
		`present_match: false invert_match: 1`: "-yyyy",
		`exact_match: "A,b"`:                   "----y",
		`exact_match: "Ab" invert_match: 1`:    "-y-yy",
		`prefix_match: "A"`:                    "--y-y",
		`range_match: {start: 5 end: 6}`:       "---y-",
		`range_match: {start: 0 end: 5}`:       "-----",
		`safe_regex_match: {regex: "A|5"}`:     "---y-",

		`string_match: {exact: "aB" ignore_case: true}`:                         "--y--",
		`string_match: {exact: ""} treat_missing_header_as_empty: true`:         "yy---",
		`suffix_match: "b" invert_match: 1 treat_missing_header_as_empty: true`: "yy-y-",
	} {
		m := new(routev3.HeaderMatcher)
		if err := prototext.Unmarshal([]byte(`name: "x-a" `+cfg), m); err != nil {
			t.Fatal(err)
		}
		holds, got := Header(config.NewReport(), m), ""
		for _, v := range values {
			got += map[bool]string{true: "y", false: "-"}[holds(&stream.Head{Header: http.Header{"X-A": v}})]
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", cfg, got, want)
		}
	}
}

func FuzzSubstitution(f *testing.F) {
	for _, seed := range []string{`\1x\2`, `$1${1}$$`, `\\1\0`, `\3`, `\`} {
		f.Add(seed)
	}
	re, model := regexp.MustCompile("(a)(b)"), strings.NewReplacer(`\\`, `\`, `\0`, "ab", `\1`, "a", `\2`, "b")
	valid := regexp.MustCompile(`^(?:[^\\]|\\[\\012])*$`)
	f.Fuzz(func(t *testing.T, substitution string) {
		replace, err := Replacer(re, substitution)
		if (err == nil) != valid.MatchString(substitution) {
			t.Fatalf("%q: error %v", substitution, err)
		}
		if want := model.Replace(substitution); err == nil && replace("ab") != want {
			t.Fatalf("%q gives %q, want %q", substitution, replace("ab"), want)
		}
	})
}
