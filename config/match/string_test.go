package match

import (
	"regexp"
	"strings"
	"testing"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/config"
)

func TestString(t *testing.T) {
	for _, c := range []struct{ matcher, yes, no string }{
		{`exact: "ab"`, "ab", "Ab"},
		{`exact: ""`, "", "a"},
		{`exact: "aK" ignore_case: true`, "Ak", "a\u212a"},
		{`prefix: "ab"`, "abc", "cab"},
		{`suffix: "AB" ignore_case: true`, "cab", "abc"},
		{`contains: "ab"`, "cabc", "acb"},
		{`safe_regex {regex: "a|ab"}`, "ab", "abc"},
		{`safe_regex {regex: "a"} ignore_case: true`, "a", "A"},
		{`safe_regex {regex: "(?m)a$"}`, "a", "a\n"},
		{`safe_regex {regex: "\\Qa."}`, "a.", "ab"},
	} {
		var m matcherv3.StringMatcher
		if err := prototext.Unmarshal([]byte(c.matcher), &m); err != nil {
			t.Fatal(err)
		}
		r := config.NewReport()
		if s := NewString(&m, r); !s.Match(c.yes) || s.Match(c.no) || r.Err() != nil {
			t.Errorf("%s: %q gives %t, %q gives %t, error %v", c.matcher, c.yes, s.Match(c.yes), c.no, s.Match(c.no), r.Err())
		}
	}
}

func TestBadRegex(t *testing.T) {
	for _, pattern := range []string{"(", "a)|(b", "(?=a)", strings.Repeat("a", maxRegexBytes+1), strings.Repeat("[ab]{1000}x", 40)} {
		m, r := &matcherv3.RegexMatcher{Regex: pattern}, config.NewReport()
		if NewRegex(m, r).Match("") || Rewrite(&matcherv3.RegexMatchAndSubstitute{Pattern: m}, r) != nil || r.Err() == nil || !strings.HasPrefix(r.Err().Error(), "regex: ") {
			t.Errorf("%.20q gave %v", pattern, r.Err())
		}
	}
}

// FuzzRegex compares the anchored expression with the longest match of the plain one.
func FuzzRegex(f *testing.F) {
	f.Add("a|ab", "ab")
	f.Add(`(?i)/api/[^/]+\b.*?`, "/API/v1/x")
	f.Fuzz(func(t *testing.T, pattern, value string) {
		r := config.NewReport()
		s := NewRegex(&matcherv3.RegexMatcher{Regex: pattern}, r)
		if r.Err() != nil {
			return
		}
		plain := regexp.MustCompile(widen(pattern))
		plain.Longest()
		at := plain.FindStringIndex(widen(value))
		if want := at != nil && at[0] == 0 && at[1] == len(widen(value)); s.Match(value) != want {
			t.Errorf("%q on %q: want %t", pattern, value, want)
		}
	})
}
