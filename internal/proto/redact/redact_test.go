package redact

import (
	"bytes"
	"encoding/base64"
	"math"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/protoyaml"

	_ "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

const (
	bootstrapURL = "type.googleapis.com/envoy.config.bootstrap.v3.Bootstrap"
	tlsURL       = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext"
)

func socket(config string) string {
	return "static_resources: {clusters: {name: shown, transport_socket: {typed_config: " + config + "}}}"
}

func tls(certificate string) string {
	return socket("{'@type': " + tlsURL + ", common_tls_context: {tls_certificates: " + certificate + "}}")
}

func wrapped(kind, url, value string) string {
	return socket("{'@type': x/" + kind + ".TypedStruct, type_url: " + url + ", value: " + value + "}")
}

func route(body string) string {
	return socket("{'@type': x/envoy.config.route.v3.Route, " + body + "}")
}

// matcher is an xDS matcher whose INPUT reads a request's header.
func matcher(header, body string) string {
	input := "input: {typed_config: {'@type': x/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: " + header + "}}"
	return socket("{'@type': x/xds.type.matcher.v3.Matcher, " + strings.ReplaceAll(body, "INPUT", input) + "}")
}

func predicate(header, match string) string {
	return matcher(header, "matcher_list: {matchers: {predicate: {single_predicate: {INPUT, value_match: "+match+"}}}}")
}

func secret(body string) string { return "static_resources: {secrets: {name: shown, " + body + "}}" }

func service(body string) string {
	return "dynamic_resources: {ads_config: {grpc_services: " + body + "}}"
}

// In each case "hunter2" must not be in the dump, and "shown" must.
var cases = map[string]struct {
	text     string
	contains bool
}{
	"key":                {tls("{private_key: {inline_string: hunter2}}"), true},
	"key as bytes":       {tls("{private_key: {inline_bytes: aHVudGVyMg==}}"), true},
	"password":           {tls("{password: {inline_string: hunter2}}"), true},
	"key in a file":      {tls("{private_key: {filename: hunter2, watched_directory: {path: a}}}"), false},
	"key in variable":    {tls("{private_key: {environment_variable: hunter2}}"), false},
	"certificate":        {tls("{certificate_chain: {inline_string: shown}}"), false},
	"provider":           {tls("{private_key_provider: {typed_config: {'@type': x/google.protobuf.Struct, value: {a: hunter2}}}}"), true},
	"sds":                {socket("{'@type': " + tlsURL + ", common_tls_context: {tls_certificate_sds_secret_configs: {name: a}}}"), false},
	"list":               {secret("session_ticket_keys: {keys: [{filename: a}, {inline_string: hunter2}]}"), true},
	"map":                {secret("generic_secret: {secrets: {a: {inline_string: hunter2}}}"), true},
	"map of files":       {secret("generic_secret: {secrets: {a: {filename: hunter2}}}"), false},
	"metadata":           {service("{initial_metadata: {key: shown, value: hunter2}}"), true},
	"access token":       {service("{google_grpc: {target_uri: shown, call_credentials: {access_token: hunter2}}}"), true},
	"xds struct":         {wrapped("xds.type.v3", tlsURL, "{commonTlsContext: {tls_certificates: {password: {inline_string: hunter2}}}}"), true},
	"udpa struct":        {wrapped("udpa.type.v1", tlsURL, "{common_tls_context: {tls_certificates: {password: {inline_string: hunter2}}}}"), true},
	"harmless struct":    {wrapped("udpa.type.v1", tlsURL, "{sni: a}"), false},
	"mistyped struct":    {wrapped("xds.type.v3", tlsURL, "{pasword: hunter2}"), true},
	"unlinked":           {socket("{'@type': x/a.B, users: hunter2}"), true},
	"unlinked, empty":    {socket("{'@type': x/a.B}"), false},
	"unlinked, harmless": {socket("{'@type': x/stats.PluginConfig, reporter: a}"), false},
	"added header":       {route("request_headers_to_add: {header: {key: X-Api-Key, value: hunter2}}"), true},
	"added cookie":       {route("request_headers_to_add: {header: {key: cookie, raw_value: aHVudGVyMg==}}"), true},
	"any header":         {route("request_headers_to_add: {header: {key: x-a, value: Bearer hunter2hunter2}}"), true},
	"copied header":      {route("request_headers_to_add: {header: {key: authorization, value: 'Bearer %REQ(hunter2)%'}}"), false},
	"matched header":     {route("match: {headers: {name: authorization, string_match: {exact: hunter2}}}"), true},
	"matched query":      {route("match: {query_parameters: {name: access_token, string_match: {exact: hunter2}}}"), true},
	"matched pattern":    {route("match: {headers: {name: authorization, string_match: {safe_regex: {regex: .+}}}}"), false},
	"matched cookie":     {route("match: {headers: {name: cookie, string_match: {exact: a}}}"), false},
	"key in metadata":    {route("metadata: {filter_metadata: {a: {db: {password: [hunter2]}}}}"), true},
	"flag in metadata":   {route("metadata: {filter_metadata: {a: {use_token: true}}}"), false},
	"password in URL":    {route("metadata: {filter_metadata: {a: {db: 'postgres://shown:hunter2@db/x'}}}"), true},
	"key set":            {route(`direct_response: {body: {inline_string: '{"keys": [{"kty": "oct", "k": "hunter2"}]}'}}`), true},
	"PEM in a body":      {route("direct_response: {body: {inline_string: '-----BEGIN PRIVATE KEY----- hunter2'}}"), true},
	"predicate":          {predicate("x-api-key", "{exact: hunter2}"), true},
	"predicate, pattern": {predicate("x-api-key", "{safe_regex: {regex: .+}}"), false},
	"other predicate":    {predicate("x-user", "{exact: a}"), false},
	"matcher's map":      {matcher("authorization", "matcher_tree: {INPUT, exact_match_map: {map: {hunter2: {}, hunter22: {}}}}"), true},
	"other map":          {matcher("x-user", "matcher_tree: {INPUT, prefix_match_map: {map: {a: {action: {name: a}}}}}"), false},
	"unlinked input":     {matcher("", "matcher_tree: {input: {typed_config: {'@type': x/a.B, a: hunter2}}}"), true},
	"in a mesh's struct": {wrapped("udpa.type.v1", "x/stats.PluginConfig", "{a: {password: hunter2}}"), true},
	"token in URL":       {route("metadata: {filter_metadata: {a: {url: 'https://a:hunter2@b/?c=shown&api_key=hunter2%2F'}}}"), true},
	"token in a path":    {route("redirect: {path_redirect: '/a?token=hunter2'}"), true},
	"copied to a path":   {route("redirect: {path_redirect: '/a?token=%REQ(x-a)%&page=2'}"), false},
	"pattern of a query": {route("match: {safe_regex: {regex: '/a[?]b=1&token=.+'}}"), false},
	"JWT":                {route("request_headers_to_add: {header: {key: x-a, value: eyJhbGciOiJIUzI1NiJ9.e30.hunter2}}"), true},
	"unlinked PEM":       {socket("{'@type': x/a.B, key: '-----BEGIN EC PRIVATE KEY----- hunter2'}"), true},
}

func load(tb testing.TB, text string) (*bootstrapv3.Bootstrap, []byte) {
	tb.Helper()
	m := new(bootstrapv3.Bootstrap)
	if err := protoyaml.Unmarshal("", []byte(text), m); err != nil {
		tb.Fatal(err)
	}
	wire, err := proto.Marshal(m)
	if err != nil {
		tb.Fatal(err)
	}
	return m, wire
}

// dump also checks that m is left alone, and that protojson can read the page.
func dump(t *testing.T, m proto.Message) string {
	t.Helper()
	before := proto.Clone(m)
	page, err := JSON(m)
	if err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(m, before) {
		t.Error("JSON changed its argument")
	}
	if err := protojson.Unmarshal(page, before); err != nil {
		t.Errorf("%v in %s", err, page)
	}
	return string(page)
}

func TestSecrets(t *testing.T) {
	for name, c := range cases {
		m, wire := load(t, c.text)
		if got := credential.Find(bootstrapURL, wire); (got != "") != c.contains {
			t.Errorf("%s: found %q", name, got)
		}
		page := dump(t, m)
		if strings.Contains(page, "hunter2") || strings.Contains(page, "aHVudGVyMg") || !strings.Contains(page, "shown") {
			t.Errorf("%s: %s", name, page)
		}
	}
}

func TestOnlySecretsChange(t *testing.T) {
	got, _ := load(t, tls("{certificate_chain: {inline_string: a}, private_key: {inline_string: b}, password: {inline_bytes: Yw==}}"))
	want, _ := load(t, tls("{certificate_chain: {inline_string: a}, private_key: {inline_string: '[redacted]'}, password: {inline_bytes: W3JlZGFjdGVkXQ==}}"))
	Message(got)
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOddValuesDoNotFailTheDump(t *testing.T) {
	page := dump(t, &clusterv3.Cluster{
		Name:           "a\xff",
		ConnectTimeout: &durationpb.Duration{Seconds: math.MaxInt64},
		TypedExtensionProtocolOptions: map[string]*anypb.Any{
			"unlinked":  {TypeUrl: "x/a.B", Value: []byte("hunter2")},
			"malformed": {TypeUrl: tlsURL, Value: []byte("\xffhunter2")},
			"no type":   {Value: []byte("hunter2")},
			"empty":     {},
		},
		TransportSocketMatches: []*clusterv3.Cluster_TransportSocketMatch{{Match: &structpb.Struct{
			Fields: map[string]*structpb.Value{"inf": structpb.NewNumberValue(math.Inf(1)), "none": {}}}}},
	})
	if strings.Contains(page, "hunter2") || strings.Count(page, mask) != 3 || !strings.Contains(page, `"type_url": "x/a.B"`) {
		t.Error(page)
	}
	if credential.Find(tlsURL, []byte{0xff}) == "" {
		t.Error("a malformed resource is taken to be free of secrets")
	}
}

func TestDeepNesting(t *testing.T) {
	a := new(anypb.Any)
	for range 3 * credential.MaxDepth {
		a, _ = anypb.New(a)
	}
	if page := dump(t, a); strings.Count(page, "@type") > credential.MaxDepth+1 || credential.Find(a.GetTypeUrl(), a.GetValue()) == "" {
		t.Error("nesting past the limit was followed")
	}
}

// Every message can be dumped, and where the dump masks inline bytes, Find has seen them.
func FuzzDump(f *testing.F) {
	for _, c := range cases {
		_, wire := load(f, c.text)
		f.Add(wire)
	}
	masked := []byte(base64.StdEncoding.EncodeToString([]byte(mask)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		contains, m := credential.Find(bootstrapURL, wire) != "", new(bootstrapv3.Bootstrap)
		if proto.Unmarshal(wire, m) != nil {
			return
		}
		page, err := JSON(m)
		if err != nil {
			t.Fatal(err)
		}
		if !contains && bytes.Contains(page, masked) && !bytes.Contains(wire, []byte(mask)) && !bytes.Contains(wire, masked) {
			t.Errorf("Find missed a secret in %s", page)
		}
	})
}
