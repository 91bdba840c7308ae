package protoyaml

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/structpb"

	_ "github.com/cncf/xds/go/xds/type/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

const tlsContext = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext"

func inUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

// spellings pairs a cluster as someone might write it with its canonical JSON.
var spellings = map[string][2]string{
	"both cases":     {"connectTimeout: 1s\nalt_stat_name: a", `{"connect_timeout":"1s","alt_stat_name":"a"}`},
	"enums":          {"type: strict_dns\nlb_policy: Ring_Hash\ndns_lookup_family: 1", `{"type":"STRICT_DNS","lb_policy":"RING_HASH","dns_lookup_family":"V4_ONLY"}`},
	"enum number":    {"lb_policy: 444", `{"lb_policy":444}`},
	"map for list":   {"filters: {name: a}", `{"filters":[{"name":"a"}]}`},
	"value for list": {"lrs_report_endpoint_metrics: a", `{"lrs_report_endpoint_metrics":["a"]}`},
	"durations":      {"connect_timeout: {seconds: 5, nanos: 1000}\ncleanup_interval: 9223372035s\ndns_jitter: .25s", `{"connect_timeout":"5.000001s","cleanup_interval":"9223372035s","dns_jitter":"0.25s"}`},
	"numbers":        {`{max_requests_per_connection: "010", per_connection_buffer_limit_bytes: 1e3}`, `{"max_requests_per_connection":10,"per_connection_buffer_limit_bytes":1000}`},
	"octal and hex":  {`{max_requests_per_connection: 0644, per_connection_buffer_limit_bytes: 0x10}`, `{"max_requests_per_connection":420,"per_connection_buffer_limit_bytes":16}`},
	"wrapper as map": {"max_requests_per_connection: {value: 3}", `{"max_requests_per_connection":3}`},
	"booleans":       {"respect_dns_ttl: 'true'\nignore_health_on_host_removal: Yes", `{"respect_dns_ttl":true,"ignore_health_on_host_removal":true}`},
	"text stays":     {"name: 1.10\nalt_stat_name: no", `{"name":"1.10","alt_stat_name":"no"}`},
	"nulls":          {"name:\noutlier_detection: null\nfilters: ~\ncircuit_breakers: {}", `{"circuit_breakers":{}}`},
	"anchors":        {"name: &n a\nalt_stat_name: *n", `{"name":"a","alt_stat_name":"a"}`},
	"merge keys": {"!ignore base: &b {connect_timeout: 1s, name: a}\n<<: [*b, {name: b, type: EDS}]\nconnectTimeout: 2s",
		`{"name":"a","connect_timeout":"2s","type":"EDS"}`},
	"windows":        {"\uFEFFname: a\r\ntype: EDS\r\n", `{"name":"a","type":"EDS"}`},
	"utf-16":         {inUTF16("name: é\r\n", binary.LittleEndian), `{"name":"é"}`},
	"utf-16 big":     {inUTF16(`{"name":"é"}`, binary.BigEndian), `{"name":"é"}`},
	"json":           {"\uFEFF{\n\t\"name\":\t\"\\ud83d\\ude00\\/\"}", `{"name":"😀/"}`},
	"trailing comma": {`{"name": "a",}`, `{"name":"a"}`},
	"legacy comment": {"name: é # caf\xe9 \xc9\xcc\xb5\xea\ntype: EDS", `{"name":"é","type":"EDS"}`},
	"colon first":    {"{name: ::1, alt_stat_name: :method}", `{"name":"::1","alt_stat_name":":method"}`},
	"escaped slash":  {`name: "\/"`, `{"name":"/"}`},
	"version":        {"# a\r\n%YAML 1.2\r\n---\r\nname: |-\r\n  %YAML 1.2\r\n", `{"name":"%YAML 1.2"}`},
	"tabs":           {"name:\ta\tb\t# c\n\t\ntype: EDS", `{"name":"a\tb","type":"EDS"}`},
	"folded CRLF":    {"name: \"a\r\n  b\"\r\n", `{"name":"a b"}`},
	"markers":        {"---\nname: a\n---\n", `{"name":"a"}`},
	"metadata": {"metadata: {filter_metadata: {a.b: {n: 1, q: '1', v: 1.10, z: 007, t: True, u: null, l: [x, {}]}}}",
		`{"metadata":{"filter_metadata":{"a.b":{"n":1,"q":"1","v":"1.10","z":"007","t":true,"u":null,"l":["x",{}]}}}}`},
	"empty any": {"filters: [{typed_config: {}}]", `{"filters":[{"typed_config":{}}]}`},
	"any": {"transport_socket: {typed_config: {sni: a, '@type': " + tlsContext + ", common_tls_context: {tls_certificates: {private_key: {inline_bytes: 'aG k'}}}}}",
		`{"transport_socket":{"typed_config":{"@type":"` + tlsContext + `","sni":"a","common_tls_context":{"tls_certificates":[{"private_key":{"inline_bytes":"aGk="}}]}}}}`},
	"well-known any": {"filters: {typed_config: {'@type': x/google.protobuf.StringValue, value: a}}",
		`{"filters":[{"typed_config":{"@type":"x/google.protobuf.StringValue","value":"a"}}]}`},
	"typed struct": {"filters: {typed_config: {'@type': x/xds.type.v3.TypedStruct, typeUrl: x/a.B, value: {c: d}}}",
		`{"filters":[{"typed_config":{"@type":"x/xds.type.v3.TypedStruct","type_url":"x/a.B","value":{"c":"d"}}}]}`},
	"unlinked any": {"filters: {typed_config: {'@type': x/a.B, c: [1]}}",
		`{"filters":[{"typed_config":{"@type":"type.googleapis.com/xds.type.v3.TypedStruct","type_url":"x/a.B","value":{"c":[1]}}}]}`},
}

func TestSpellings(t *testing.T) {
	for name, c := range spellings {
		got, want := &clusterv3.Cluster{AltStatName: "replaced"}, new(clusterv3.Cluster)
		if err := errors.Join(Unmarshal("f", []byte(c[0]), got), protojson.Unmarshal([]byte(c[1]), want)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

var mistakes = map[string]string{
	"name: a\nconect_timeout: 1s":                 "f:2: conect_timeout: unknown field of envoy.config.cluster.v3.Cluster; did you mean connect_timeout?",
	"{\n\"filters\": [{},\n{\"nane\": 1}]}":       "f:3: filters[1].nane: unknown field of envoy.config.cluster.v3.Filter; did you mean name?",
	"filters: {\"zzzzzz\\n\": 1}":                 `f:1: filters[0]."zzzzzz\n": unknown field of envoy.config.cluster.v3.Filter; the nearest is name`,
	"hosts: []":                                   "f:1: hosts: unknown field of envoy.config.cluster.v3.Cluster; it belongs to Envoy's v2 API, so use load_assignment",
	"tlsContext: {}":                              "f:1: tlsContext: unknown field of envoy.config.cluster.v3.Cluster; it belongs to Envoy's v2 API, so use transport_socket",
	"name: a\ntype: \"EDS\nb: c\n":                "f:2: not valid YAML or JSON: found unexpected end of stream",
	"name: a\ntype\nb: c\n":                       "f:2: not valid YAML or JSON: could not find expected ':'",
	"type: strickt_dns":                           `f:1: type: unknown value "strickt_dns"; did you mean STRICT_DNS?`,
	"type: kubernetes":                            `f:1: type: unknown value "kubernetes"; want one of STATIC, STRICT_DNS, LOGICAL_DNS, EDS, ORIGINAL_DST`,
	"name: a\nname: b":                            "f:2: name: duplicate key: already set on line 1",
	`{"lb_policy": null, "lbPolicy": 1}`:          "f:1: lb_policy: duplicate key: already set as lb_policy on line 1",
	"metadata: {filter_metadata: {a: {b, b}}}":    "f:1: metadata.filter_metadata[a][b]: duplicate key: already set on line 1",
	"type: EDS\ncluster_type: {}":                 "f:2: cluster_type: cannot be set together with type",
	"connect_timeout: 250ms":                      `f:1: connect_timeout: want a duration in seconds (here 0.25s), got "250ms"`,
	"connect_timeout: {seconds: 1, nanos: -1}":    "f:1: connect_timeout: seconds and nanos are out of range, or differ in sign",
	"max_requests_per_connection: -1":             `f:1: max_requests_per_connection: want a whole number from 0 to 4294967295, got "-1"`,
	"max_requests_per_connection: 1.5":            `f:1: max_requests_per_connection: want a whole number from 0 to 4294967295, got "1.5"`,
	"name: [a]\nrespect_dns_ttl: 2":               "f:1: name: want a single string, got a list\n" + `f:2: respect_dns_ttl: want true or false, got "2"`,
	"metadata: hunter2":                           "f:1: metadata: want a map with the fields of envoy.config.core.v3.Metadata, got a single value",
	"filters: {typed_config: {a: b}}":             `f:1: filters[0].typed_config: "@type" is missing`,
	"filters:\n  typed_config:\n    @type: a":     `f:3: not valid YAML or JSON: found character that cannot start any token (indent with spaces, not tabs, and put quotes around a text that starts with @ or %)`,
	"name: a\nfilters:\n  - name: a\n  b: c":      "f:4: not valid YAML or JSON: did not find expected '-' indicator (check the indentation, and for a stray quote)",
	"{\"name\": \"a\",\n\"filters\": [\n{}\n{}]}": "f:4: not valid JSON: invalid character '{' after array element",
	"name:\u00a0a\ntype: EDS":                     "f:1: not valid YAML or JSON: mapping values are not allowed in this context (this line has a non-breaking space)",
	"name: a\ntype: *b":                           "f:2: not valid YAML or JSON: unknown anchor 'b' referenced",
	"name: a\ntype: \x00":                         "f:2: not valid YAML or JSON: control characters are not allowed (value: 0) (a file of binary protobuf needs a name that ends in .pb)",
	"name: a: b":                                  "f:1: not valid YAML or JSON: mapping values are not allowed in this context",
	"# nothing":                                   "f: the document is empty",
	"name: a\n---\nname: b":                       "f:3: a second document: the file must hold only one",
	"name: a\ntype: \xe9":                         "f:2: the text is not UTF-8: save the file in that encoding",
	"name: !env A":                                `f:1: unknown tag "!env" (a string that starts with ! needs quotes)`,
	"name: {{ name }}":                            "f:1: a key cannot be a map (is this a template that was not filled in?)",
	"filters: &a [*a]":                            `f:1: the alias "a" is inside its own anchor`,
	"<<: a":                                       `f:1: "<<" merges maps, not a single value`,
}

func TestErrors(t *testing.T) {
	for text, want := range mistakes {
		err := Unmarshal("f", []byte(text), new(clusterv3.Cluster))
		if _, ok := errors.AsType[Errors](err); !ok || err.Error() != want {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestAllowUnknown(t *testing.T) {
	var c clusterv3.Cluster
	doc, err := Options{AllowUnknown: true}.Unmarshal("f", []byte("novel: 1\nname: a\ntransport_socket: {typed_config: {'@type': "+tlsContext+", sin: b}}"), &c)
	if err != nil || c.GetName() != "a" || len(doc.Unknown) != 2 || doc.Unknown[1].Path != "transport_socket.typed_config.sin" || doc.Unknown[1].Line != 3 {
		t.Errorf("got %v, unknown %v, error %v", &c, doc.Unknown, err)
	}
	if _, err := (Options{AllowUnknown: true}).Unmarshal("f", []byte("type: novel"), &c); err == nil {
		t.Error("an unknown enum value passed")
	}
}

func TestLine(t *testing.T) {
	doc, err := Options{}.Unmarshal("f", []byte(`staticResources:
  clusters:
  - name: a
  - name: b
    filters:
      typed_config:
        "@type": x/udpa.type.v1.TypedStruct
        value:
          statPrefix: c
    typed_extension_protocol_options:
      a.b.C:
        "@type": x/a.b.C
        d: e
`), new(bootstrapv3.Bootstrap))
	if err != nil {
		t.Fatal(err)
	}
	const b = "static_resources.clusters[1]"
	for path, want := range map[string]int{
		"": 0, "admin": 0, "static_resources.clusters[0].name": 3, "static_resources.clusters[7]": 2, b: 4, b + ".connect_timeout": 4,
		b + ".filters[0].typed_config.stat_prefix":         9,
		b + ".filters[0].typed_config.value.stat_prefix":   9,
		b + ".typed_extension_protocol_options[a.b.C].d":   13,
		b + `.typed_extension_protocol_options["a.b.C"].d`: 13,
		b + ".typed_extension_protocol_options.a.b.C.d":    13,
	} {
		if got := doc.Line(path); got != want {
			t.Errorf("Line(%q) = %d, want %d", path, got, want)
		}
	}
}

func TestFromStruct(t *testing.T) {
	s, err := structpb.NewStruct(map[string]any{"name": 7, "type": "eds", "maxRequestsPerConnection": 4294967295, "filters": map[string]any{"nam": true}})
	if err != nil {
		t.Fatal(err)
	}
	var c clusterv3.Cluster
	err = FromStruct(s, &c)
	if err == nil || !strings.HasPrefix(err.Error(), "filters[0].nam: unknown field") {
		t.Errorf("error %v", err)
	}
	if c.GetName() != "7" || c.GetType() != clusterv3.Cluster_EDS || c.GetMaxRequestsPerConnection().GetValue() != 4294967295 {
		t.Errorf("got %v", &c)
	}
}

func TestLimits(t *testing.T) {
	laughs, chain := "a0: &a0 [x, x]\n", "a0: &a0 [x]\n"
	for i := range MaxDepth {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		chain += fmt.Sprintf("a%d: &a%[1]d [*a%d]\n", i+1, i)
	}
	for name, c := range map[string]struct {
		text string
		want error
	}{
		"size":           {strings.Repeat(" ", MaxFileSize+1), errSize},
		"YAML values":    {"a: [" + strings.Repeat("a,", MaxValues) + "]", errValues},
		"JSON nesting":   {strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1), errDepth},
		"YAML nesting":   {strings.Repeat("- ", MaxDepth+1), errDepth},
		"directives":     {strings.Repeat("%TAG !a! b\n", maxDirectives+1), errDirectives},
		"comments":       {strings.Repeat("- a #\n", MaxValues/4), errValues},
		"unclosed":       {strings.Repeat("[", 100_000), errDepth},
		"alias nesting":  {chain, errDepth},
		"alias doubling": {laughs, errValues},
		"alias bytes":    {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", errSize},
	} {
		if err := Unmarshal("f", []byte(c.text), new(structpb.Struct)); !errors.Is(err, c.want) || !errors.Is(err, ErrLimit) {
			t.Errorf("%s: got %.200v, want %v", name, err, c.want)
		}
	}
	if err := Unmarshal("f", []byte(strings.Repeat("- ", MaxDepth)), new(structpb.Value)); err != nil {
		t.Errorf("nesting at the limit: %v", err)
	}
	d := decoder{decoded: MaxDecoded - 1000}
	root, _ := parse([]byte("clusters: [{}, {}, {}]"))
	if d.message(root, new(bootstrapv3.Bootstrap_StaticResources).ProtoReflect()); !errors.Is(d.err(), errDecoded) || len(d.faults) != 1 {
		t.Errorf("past the decoded size: %v", d.err())
	}
	faults, _ := errors.AsType[Errors](Unmarshal("f", []byte(strings.Repeat("x: 1\n", 2*maxErrors)), new(clusterv3.Filter)))
	if len(faults) != maxErrors+1 {
		t.Errorf("%d errors, want %d and a last word", len(faults), maxErrors)
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	if _, err := ReadFile(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("absent file: %v", err)
	}
	if err := os.WriteFile(path, []byte("a"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(path); err != nil || string(data) != "a" {
		t.Errorf("got %q, %v", data, err)
	}
	if err := os.Truncate(path, MaxFileSize+1); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadFile(path); !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), path) {
		t.Errorf("large file: %v", err)
	}
}

func BenchmarkUnmarshal(b *testing.B) {
	const host = "      - endpoint:\n          address:\n            socket_address:\n              address: 127.0.0.1\n              port_value: 80\n"
	cluster := "- name: a\n  connect_timeout: 1s\n  load_assignment:\n    cluster_name: a\n    endpoints:\n    - lb_endpoints:\n" + strings.Repeat(host, 10)
	for _, n := range []int{1000, 10_000} {
		data := []byte("clusters:\n" + strings.Repeat(cluster, n))
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if err := Unmarshal("f", data, new(bootstrapv3.Bootstrap_StaticResources)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
