package tree_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// The data of these tests is one text, which each input reads in its own way.
var inputs = tree.Inputs[string]{
	Source: func(s string) netip.AddrPort {
		a, _ := netip.ParseAddrPort(s)
		return a
	},
	Destination: func(string) netip.AddrPort { return netip.MustParseAddrPort("10.0.0.1:80") },
	ServerName:  func(s string) string { return s },
	Protocols:   strings.Fields,
	URIs:        strings.Fields,
	Request:     func(s string) *match.Head { return &match.Head{Path: s, Header: http.Header{"X-A": strings.Fields(s)}} },
	Metadata: func(s string) map[string]*structpb.Struct {
		return map[string]*structpb.Struct{"ns": {Fields: map[string]*structpb.Value{"k": structpb.NewStringValue(s)}}}
	},
}

func typed(name, fields string) string {
	return fmt.Sprintf(`{name: x, typed_config: {"@type": type.googleapis.com/%s, %s}}`, name, fields)
}

func network(name string) string {
	return typed("envoy.extensions.matching.common_inputs.network.v3."+name, "")
}

func do(name string) string {
	return `{action: {name: ` + name + `, typed_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: ""}}}`
}

func when(predicate, then string) string {
	return "{predicate: " + predicate + ", on_match: " + then + "}"
}

func list(entries ...string) string {
	return "matcher_list: {matchers: [" + strings.Join(entries, ", ") + "]}"
}

func test(input, matcher string) string {
	return "{single_predicate: {input: " + input + ", " + matcher + "}}"
}

func is(input, text string) string { return test(input, fmt.Sprintf("value_match: {exact: %q}", text)) }

func treeOf(input, kind string) string { return "matcher_tree: {input: " + input + ", " + kind + "}" }

func domains(entries string) string {
	return treeOf(name, "custom_match: "+typed("xds.type.matcher.v3.ServerNameMatcher", "domain_matchers: ["+entries+"]"))
}

var (
	name     = network("ServerNameInput")
	header   = typed("envoy.type.matcher.v3.HttpRequestHeaderMatchInput", "header_name: x-a")
	query    = typed("envoy.type.matcher.v3.HttpRequestQueryParamMatchInput", "query_param: q")
	metadata = typed("envoy.extensions.matching.common_inputs.network.v3.DynamicMetadataInput", "filter: ns, path: [{key: k}]")
	misses   = "{matcher: {}}"
)

func parse[M proto.Message](t testing.TB, m M, yaml string, r config.Report) M {
	t.Helper()
	if err := protoyaml.Unmarshal("test", []byte("{"+yaml+"}"), m); err != nil {
		t.Fatal(err)
	}
	r.Check(m)
	return m
}

func compile(m *xdsmatcherv3.Matcher, r config.Report) tree.Matcher[string, string] {
	return tree.New(m, r, inputs, func(a *xdscorev3.TypedExtensionConfig, _ config.Report) string { return a.GetName() })
}

func TestMatching(t *testing.T) {
	prefix := func(text string) string { return test(name, "value_match: {prefix: "+text+"}") }
	for title, c := range map[string]struct {
		matcher string
		want    map[string]string
	}{
		"empty":            {"", map[string]string{"a": ""}},
		"only on_no_match": {"on_no_match: " + do("else"), map[string]string{"a": "else"}},
		"list": {
			list(when(prefix("a"), misses), when(prefix("ab"), do("ab")), when(prefix("a"), do("a"))) + ", on_no_match: " + do("else"),
			map[string]string{"abc": "ab", "ac": "a", "b": "else"},
		},
		"logic": {
			list(when("{and_matcher: {predicate: [{or_matcher: {predicate: ["+prefix("a")+", "+prefix("b")+"]}}, {not_matcher: "+prefix("ax")+"}]}}", do("yes"))),
			map[string]string{"a": "yes", "b": "yes", "ax": "", "c": ""},
		},
		"an absent input fits nothing": {
			list(when(test(header, `value_match: {safe_regex: {google_re2: {}, regex: ".*"}}`), do("any"))), map[string]string{"": "", "a": "any"},
		},
		"exact map": {
			treeOf(header, `exact_match_map: {map: {"a,b": `+do("both")+", c: "+misses+"}}") + ", on_no_match: " + do("else"),
			map[string]string{"a b": "both", "a": "else", "c": "else", "": "else"},
		},
		"prefix map": {
			treeOf(name, "prefix_match_map: {map: {a: "+do("a")+", ab: "+do("ab")+", abc: "+misses+"}}"),
			map[string]string{"a": "a", "ax": "a", "abx": "ab", "abcd": "ab", "b": ""},
		},
		"domains": {
			domains(`{domains: [A.b.c], on_match: ` + do("exact") + `}, {domains: ["*.b.c"], on_match: ` + do("b") + `}, {domains: ["*.c"], on_match: ` +
				do("c") + `}, {domains: ["*"], on_match: ` + do("any") + `}, {domains: [x.b.c], on_match: ` + misses + "}"),
			map[string]string{"a.B.c": "exact", "y.a.b.c": "b", "x.b.c": "b", "b.c": "c", "ab.c": "c", ".c": "any", "c": "any", "": ""},
		},
		"ranges": {
			treeOf(network("SourceIPInput"), "custom_match: "+typed("xds.type.matcher.v3.IPMatcher", `range_matchers: [
				{ranges: [{address_prefix: 0.0.0.0}], on_match: `+do("v4")+`},
				{ranges: [{address_prefix: 10.0.0.0, prefix_len: 8}], exclusive: true, on_match: `+do("ten")+`},
				{ranges: [{address_prefix: 10.1.0.0, prefix_len: 16}], on_match: `+misses+`},
				{ranges: [{address_prefix: "fd00::", prefix_len: 64}], on_match: `+do("v6")+`}]`)),
			map[string]string{"10.2.0.1:1": "ten", "10.1.0.1:1": "v4", "11.0.0.1:1": "v4", "[fd00::1]:1": "v6", "[::1]:1": "", "": ""},
		},
		"a header as an address": {
			list(when(test(header, "custom_match: "+typed("envoy.extensions.matching.input_matchers.ip.v3.Ip",
				"stat_prefix: a, cidr_ranges: [{address_prefix: 10.0.0.0, prefix_len: 8}]")), do("in"))),
			map[string]string{"10.0.0.1": "in", "::ffff:10.0.0.1": "in", "11.0.0.1": "", "ten": ""},
		},
		"metadata": {
			list(when(test(metadata, "custom_match: "+typed("envoy.extensions.matching.input_matchers.metadata.v3.Metadata",
				"invert: true, value: {string_match: {exact: a}}")), do("other"))),
			map[string]string{"a": "", "b": "other"},
		},
		"query": {
			list(when(is(query, "a/%z"), do("yes"))), map[string]string{"/?%71=%61%2f%z": "yes", "/?q=b&q=a/%z": "", "/?q=a/%z&q=b": "yes", "/": ""},
		},
		"connection": {
			list(when(is(network("SourcePortInput"), "7"), do("port")), when(is(network("ApplicationProtocolInput"), "'h2','x'"), do("alpn")),
				when(is(typed("envoy.extensions.matching.common_inputs.ssl.v3.UriSanInput", ""), "u,v"), do("uris")),
				when(is(network("SourceTypeInput"), "local"), do("local"))),
			map[string]string{"10.0.0.2:7": "port", "h2 x": "alpn", "u v": "uris", "10.0.0.1:8": "local", "10.0.0.2:8": ""},
		},
	} {
		t.Run(title, func(t *testing.T) {
			r := config.NewReport(match.TreeFields)
			current := compile(parse(t, new(xdsmatcherv3.Matcher), c.matcher, r), r)
			older := compile(tree.FromEnvoy(parse(t, new(commonv3.Matcher), c.matcher, r), r), r)
			if err := r.Err(); err != nil {
				t.Fatal(err)
			}
			for data, want := range c.want {
				for _, m := range []tree.Matcher[string, string]{current, older} {
					if got, ok := m(data); got != want || ok != (want != "") {
						t.Errorf("%q gives %q, %t; want %q", data, got, ok, want)
					}
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	deep := do("a")
	for range 32 {
		deep = "{matcher: {on_no_match: " + deep + "}}"
	}
	for _, c := range []struct {
		matcher, want string
		lack          bool
	}{
		{list(when(is(network("DirectSourceIPInput"), "a"), do("a"))), "single_predicate.input", true},
		{list(when(is(typed("xds.type.matcher.v3.HttpAttributesCelMatchInput", ""), "a"), do("a"))), "single_predicate.input", true},
		{list(when(test(name, "custom_match: "+name), do("a"))), "custom_match", true},
		{"on_no_match: {keep_matching: true, matcher: {}}", "keep_matching", true},
		{list(when(is(metadata, "a"), do("a"))), "cannot take this input", false},
		{treeOf(metadata, "exact_match_map: {map: {a: "+do("a")+"}}"), "needs an input that is text", false},
		{domains(`{domains: ["a*.b"], on_match: ` + do("a") + "}"), "domain_matchers[0].domains[0]", false},
		{domains(`{domains: [a, A], on_match: ` + do("a") + "}"), "listed twice", false},
		{domains(`{domains: [a]}`), "a matcher or an action is required", false},
		{"on_no_match: " + deep, "nested more than 32", true},
	} {
		r := config.NewReport(match.TreeFields)
		compile(parse(t, new(xdsmatcherv3.Matcher), c.matcher, r), r)
		if err := r.Err(); err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, errors.ErrUnsupported) != c.lack {
			t.Errorf("got %v, want %q (a lack: %t)", err, c.want, c.lack)
		}
	}
}

// However a client escapes a parameter, a matcher sees its value.
func FuzzQuery(f *testing.F) {
	f.Add("a%&=", uint64(5))
	r := config.NewReport(match.TreeFields)
	cfg := parse(f, new(xdsmatcherv3.Matcher), treeOf(query, "exact_match_map: {map: {a: "+do("found")+"}}"), r)
	then := cfg.GetMatcherTree().GetExactMatchMap().GetMap()["a"]
	f.Fuzz(func(t *testing.T, value string, escaped uint64) {
		cfg.GetMatcherTree().GetExactMatchMap().Map = map[string]*xdsmatcherv3.Matcher_OnMatch{value: then}
		target := []byte("/?q=")
		for i, c := range []byte(value) {
			if c == '%' || c == '&' || escaped>>(i%64)&1 == 1 {
				target = fmt.Appendf(target, "%%%02x", c)
			} else {
				target = append(target, c)
			}
		}
		m := compile(cfg, r.Fork())
		m("/?" + value)
		if _, ok := m(string(target)); !ok {
			t.Errorf("%q does not give %q", target, value)
		}
	})
}
