package match

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
)

// compiled builds a matcher from text, which the field rules must accept.
func compiled[M proto.Message, T any](t *testing.T, m M, text string, build func(M, config.Report) T) *T {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	r := config.NewReport(Fields)
	r.Check(m)
	matcher := build(m, r)
	if r.Err() != nil {
		t.Fatalf("%s: %v", text, r.Err())
	}
	return &matcher
}

// verdicts has a y for each input that matches.
func verdicts[T any](inputs []T, match func(T) bool) string {
	var text string
	for _, input := range inputs {
		text += map[bool]string{true: "y", false: "-"}[match(input)]
	}
	return text
}

func TestHeader(t *testing.T) {
	values := [][]string{nil, {""}, {"Ab"}, {"5"}, {"A", "b"}}
	for cfg, want := range map[string]string{
		``:                                     "-yyyy",
		`present_match: false`:                 "y----",
		`present_match: true invert_match: 1`:  "y----",
		`present_match: false invert_match: 1`: "-yyyy",
		`exact_match: "A,b"`:                   "-----",
		`exact_match: "b"`:                     "----y",
		`exact_match: "b" invert_match: 1`:     "-yyy-",
		`exact_match: ""`:                      "-yyyy",
		`exact_match: "Ab" invert_match: 1`:    "-y-yy",
		`prefix_match: "A"`:                    "--y-y",
		`range_match: {start: 5 end: 6}`:       "---y-",
		`range_match: {start: 0 end: 5}`:       "-----",
		`safe_regex_match: {regex: "A|5"}`:     "---yy",

		`string_match: {exact: "aB" ignore_case: true}`:                         "--y--",
		`string_match: {exact: ""} treat_missing_header_as_empty: true`:         "yy---",
		`suffix_match: "b" invert_match: 1 treat_missing_header_as_empty: true`: "yy-y-",
	} {
		h := compiled(t, new(routev3.HeaderMatcher), `name: "x-a" `+cfg, NewHeader)
		if got := verdicts(values, func(v []string) bool { return h.Match(&Head{Header: http.Header{"X-A": v}}) }); got != want {
			t.Errorf("%s: got %s, want %s", cfg, got, want)
		}
	}
	h, head := compiled(t, new(routev3.HeaderMatcher), `name: "Host" suffix_match: ".test"`, NewHeader), &Head{Host: "a.test"}
	if n := testing.AllocsPerRun(10, func() { h.Match(head) }); n != 0 || !h.Match(head) {
		t.Errorf("the host gives %t, with %v allocations", h.Match(head), n)
	}
}

func TestQuery(t *testing.T) {
	paths := []string{"/", "/?k", "/?j=1&k=1&k=2", "/?k=%31"}
	for cfg, want := range map[string]string{``: "-yyy", `present_match: false`: "y---", `string_match {exact: "1"}`: "--y-"} {
		q := compiled(t, new(routev3.QueryParameterMatcher), `name: "k" `+cfg, NewQuery)
		if got := verdicts(paths, func(path string) bool { return q.Match(&Head{Path: path}) }); got != want {
			t.Errorf("%s: got %s, want %s", cfg, got, want)
		}
	}
}

func TestMetadata(t *testing.T) {
	var inputs []map[string]*structpb.Struct
	for _, text := range []string{`"x"`, `{"b": null}`, `{"b": "x"}`, `{"b": 2}`, `{"b": false}`, `{"b": [1, "x"]}`} {
		fields := new(structpb.Struct)
		if err := protojson.Unmarshal([]byte(`{"a": `+text+`}`), fields); err != nil {
			t.Fatal(err)
		}
		inputs = append(inputs, map[string]*structpb.Struct{"f": fields})
	}
	for cfg, want := range map[string]string{
		`value {null_match {}}`:                                   "-y----",
		`value {present_match: true}`:                             "-yyyyy",
		`value {present_match: false}`:                            "------",
		`value {string_match {exact: "x"}}`:                       "--y---",
		`value {string_match {exact: ""}}`:                        "------",
		`value {string_match {exact: "x"}} invert: true`:          "yy-yyy",
		`value {bool_match: false}`:                               "----y-",
		`value {double_match {exact: 0}}`:                         "------",
		`value {double_match {range {start: 2 end: 3}}}`:          "---y--",
		`value {double_match {range {start: 1 end: 2}}}`:          "------",
		`value {list_match {one_of {string_match {exact: "x"}}}}`: "-----y",

		`value {or_match {value_matchers [{null_match {}}, {double_match {exact: 2}}]}}`: "-y-y--",
	} {
		m := compiled(t, new(matcherv3.MetadataMatcher), `filter: "f" path [{key: "a"}, {key: "b"}] `+cfg, NewMetadata)
		if got := verdicts(inputs, m.Match); got != want {
			t.Errorf("%s: got %s, want %s", cfg, got, want)
		}
	}
}

func TestFilterState(t *testing.T) {
	entries := []fmt.Stringer{nil, &url.URL{Path: "192.0.2.1"}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddrPort("127.0.0.1:1")}
	const ranges = `ranges {address_prefix: "192.0.2.0" prefix_len {value: 24}}`
	for cfg, want := range map[string]string{
		`string_match {prefix: "192."}`:                     "-yy-",
		`address_match {` + ranges + `}`:                    "--y-",
		`address_match {invert_match: true ` + ranges + `}`: "---y",
	} {
		f := compiled(t, new(matcherv3.FilterStateMatcher), `key: "k" `+cfg, NewFilterState)
		if got := verdicts(entries, f.Match); got != want {
			t.Errorf("%s: got %s, want %s", cfg, got, want)
		}
	}
}

func TestRegexTakesEachByteForACharacter(t *testing.T) {
	for pattern, want := range map[string]string{`a.`: "y-", `a..`: "-y", `aé`: "-y", `a\xff`: "y-", `a[^/]+`: "yy"} {
		s := NewRegex(&matcherv3.RegexMatcher{Regex: pattern}, config.NewReport())
		if got := verdicts([]string{"a\xff", "aé"}, s.Match); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
	rewrite := Rewrite(&matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: "a(.)"}, Substitution: `é\1`}, config.NewReport())
	if got := rewrite("a\xffü"); got != "é\xffü" {
		t.Errorf("rewritten to %q", got)
	}
}

// Wherever net/http finds the cookie or parameter, and it needs no decoding, the value is the same.
func FuzzCookieAndQuery(f *testing.F) {
	f.Add(`a=1; k="2"; k=3`)
	f.Add("a&k=1&k=2")
	f.Fuzz(func(t *testing.T, text string) {
		head := Head{Path: "/?" + text, Header: http.Header{"Cookie": {text}}}
		cookie, _ := head.Cookie("k")
		value, _ := head.Query("k")
		if cookies, err := http.ParseCookie(text); err == nil && !strings.ContainsAny(strings.ReplaceAll(text, "; ", ";"), " \t\r\n") {
			for _, c := range cookies {
				if c.Name == "k" {
					if c.Value != cookie {
						t.Fatalf("the cookie in %q is %q, want %q", text, cookie, c.Value)
					}
					break
				}
			}
		}
		if query, err := url.ParseQuery(text); err == nil && !strings.ContainsAny(text, "%+") && query.Get("k") != value {
			t.Fatalf("the parameter in %q is %q, want %q", text, value, query.Get("k"))
		}
	})
}

func FuzzSubstitution(f *testing.F) {
	for _, seed := range []string{`\1x\2`, `$1${1}$$`, `\\1\0`, `\3`, `\`, "\xff"} {
		f.Add(seed)
	}
	model := strings.NewReplacer(`\\`, `\`, `\0`, "ab", `\1`, "a", `\2`, "b")
	escapes := strings.NewReplacer(`\\`, "", `\0`, "", `\1`, "", `\2`, "")
	f.Fuzz(func(t *testing.T, substitution string) {
		r := config.NewReport()
		replace := Rewrite(&matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: "(a)(b)"}, Substitution: substitution}, r)
		if valid := !strings.Contains(escapes.Replace(substitution), `\`); valid != (r.Err() == nil) {
			t.Fatalf("%q: error %v", substitution, r.Err())
		}
		if want := model.Replace(substitution); r.Err() == nil && replace("ab") != want {
			t.Fatalf("%q gives %q, want %q", substitution, replace("ab"), want)
		}
	})
}
