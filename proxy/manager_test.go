package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/proxytest"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/server"
)

func TestLocalReplyConfig(t *testing.T) {
	f := setup{
		manager: `local_reply_config: {body_format: {text_format: "%RESPONSE_CODE%: %LOCAL_REPLY_BODY%"}, mappers: [
			{filter: {response_flag_filter: {flags: [NR]}}, status_code: 410, body: {inline_string: gone},
				headers_to_add: [{header: {key: x-was, value: "%RESPONSE_CODE%"}}],
				body_format_override: {json_format: {text: "%LOCAL_REPLY_BODY%", status: "%RESPONSE_CODE%", agent: "%REQ(user-agent)%"}}},
			{filter: {status_code_filter: {comparison: {op: GE, value: {default_value: 400, runtime_key: k}}}}, status_code: 429}]}`,
		routes: `{match: {path: /direct}, direct_response: {status: 200, body: {inline_string: hi}}},
			{match: {path: /page}, direct_response: {status: 200, body: {inline_string: hi}, body_format: {text_format: "<%LOCAL_REPLY_BODY%>"}}},
			{match: {path: /empty}, route: {cluster: empty}}, {match: {path: /host}, route: {cluster: web}}`,
		clusters: append(web(backend(t, http.NotFound)), cluster("empty", "")),
	}.start(t)
	got := f.get("/nowhere", `User-Agent: "a"`)
	equal(t, "first mapper", got.String(), `410 {"agent":"\"a\"","status":410,"text":"gone"}`)
	equal(t, "its headers", got.Header.Get("Content-Type")+" "+got.Header.Get("X-Was"), "application/json 404")
	equal(t, "second mapper", f.get("/empty").String(), "429 429: no healthy upstream")
	equal(t, "no mapper", f.get("/direct").String(), "200 200: hi")
	equal(t, "the route's format", f.get("/page").String(), "200 200: <hi>")
	equal(t, "a host's response", f.get("/host").String(), "404 404 page not found")
	got = f.get("/empty", "Content-Type: application/grpc")
	equal(t, "gRPC", got.String()+" "+got.Header.Get("Grpc-Status")+" "+got.Header.Get("Grpc-Message"), "200 14 429: no healthy upstream")
}

func TestOriginalIPDetection(t *testing.T) {
	xff := func(fields string) string {
		return proxytest.Filter("d", "http.original_ip_detection.xff.v3.XffConfig", fields)
	}
	custom := func(fields string) string {
		return proxytest.Filter("d", "http.original_ip_detection.custom_header.v3.CustomHeaderConfig", list("header_name: x-real-ip", fields))
	}
	cidrs := func(own string) string {
		return xff("xff_trusted_cidrs: {cidrs: [{address_prefix: 10.0.0.0, prefix_len: 8}, {address_prefix: " + own + ", prefix_len: 32}]}")
	}
	clusters := web(backend(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s [%s] %s", r.Header.Get("Client"), r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Envoy-Internal"))
	}))
	for name, c := range map[string]struct{ extensions, header, want string }{
		"hops":            {xff("xff_num_trusted_hops: 1"), "X-Forwarded-For: 1.1.1.1,2.2.2.2,3.3.3.3", "200 2.2.2.2 [1.1.1.1,2.2.2.2,3.3.3.3]"},
		"appended":        {xff("skip_xff_append: false"), "X-Forwarded-For: 10.0.0.1", "200 10.0.0.1 [10.0.0.1,127.0.0.1] true"},
		"trusted proxies": {cidrs("127.0.0.1"), "X-Forwarded-For: 1.1.1.1, 2.2.2.2, 10.0.0.1", "200 2.2.2.2 [1.1.1.1, 2.2.2.2, 10.0.0.1]"},
		"only proxies":    {cidrs("127.0.0.1"), "X-Forwarded-For: 10.0.0.2,10.0.0.1", "200 10.0.0.2 [10.0.0.2,10.0.0.1]"},
		"broken list":     {cidrs("127.0.0.1"), "X-Forwarded-For: 1.1.1.1,x,10.0.0.1", "200 127.0.0.1 [1.1.1.1,x,10.0.0.1]"},
		"untrusted peer":  {cidrs("127.0.0.2"), "X-Forwarded-For: 10.0.0.1", "200 127.0.0.1 [10.0.0.1]"},
		"header":          {custom(""), "X-Real-Ip: 10.0.0.1", "200 10.0.0.1 []"},
		"trusted header":  {custom("allow_extension_to_set_address_as_trusted: true"), "X-Real-Ip: 10.0.0.1", "200 10.0.0.1 [] true"},
		"the next one":    {list(custom(""), xff("")), "X-Forwarded-For: 1.1.1.1", "200 1.1.1.1 [1.1.1.1]"},
		"rejected":        {list(custom("reject_with_status: {code: 401}"), xff("")), "X-Real-Ip: nonsense", "401"},
		"rejected as OK":  {custom("reject_with_status: {code: 200}"), "X-Forwarded-For: 1.1.1.1", "403"},
	} {
		f := setup{
			manager:  "internal_address_config: {cidr_ranges: [{address_prefix: 10.0.0.0, prefix_len: 8}]}, original_ip_detection_extensions: [" + c.extensions + "]",
			host:     `request_headers_to_add: [{header: {key: client, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}}]`,
			clusters: clusters,
		}.start(t)
		equal(t, name, f.get("/", c.header).String(), c.want)
	}
}

func TestEarlyMutationsComeBeforeTrustAndRouting(t *testing.T) {
	p := proxytest.Setup{
		Manager: "early_header_mutation_extensions: [" + proxytest.Filter("m", "http.early_header_mutation.header_mutation.v3.HeaderMutation",
			`mutations: [{append: {header: {key: x-forwarded-for, value: "%REQ(x-real)%"}}}, {remove: x-real}, {remove: x-admin}]`) + "]",
		Routes: `{match: {prefix: /, headers: [{name: x-admin}]}, direct_response: {status: 200, body: {inline_string: admin}}},
			{match: {prefix: /}, direct_response: {status: 200, body_format: {text_format: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %REQ(x-real)%"}}}`,
	}.Start(t)
	equal(t, "answer", p.Get("/", "X-Admin: 1", "X-Real: 1.2.3.4").String(), "200 1.2.3.4 -")
}

func TestRouteRemovesHeadersFromInterimResponses(t *testing.T) {
	w := setup{
		manager: "proxy_100_continue: true", host: "response_headers_to_remove: [x-secret]",
		clusters: web(scripted(t, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\nX-Secret: 1\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n")),
	}.start(t).dial()
	equal(t, "hints", w.send(request("GET", "/")).answer().Header, http.Header{"Link": {"</a>"}})
	equal(t, "final", w.answer().StatusCode, 204)
}

func TestUserAgentAndScheme(t *testing.T) {
	p := proxytest.Setup{
		Extra: "node: {id: n1, cluster: edge}", Manager: "add_user_agent: true, scheme_header_transformation: {scheme_to_overwrite: https}",
		Web: func(w http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"User-Agent", "X-Envoy-Downstream-Service-Cluster", "X-Envoy-Downstream-Service-Node", "X-Forwarded-Proto"} {
				fmt.Fprint(w, r.Header.Get(name), " ")
			}
		},
	}.Start(t)
	equal(t, "without an agent", p.Get("/", "User-Agent:").String(), "200 edge edge n1 https")
	equal(t, "with one", p.Get("/", "User-Agent: curl", "X-Forwarded-Proto: http").String(), "200 curl edge n1 https")
}

func runtimeLayer(keys string) string {
	return "layered_runtime: {layers: [{name: static, static_layer: {" + keys + "}}]}"
}

func TestFragmentIsRefusedOrCutOff(t *testing.T) {
	for reject, want := range map[bool]string{true: "400 Bad Request", false: "200 /a?b"} {
		p := proxytest.Setup{
			Extra:  runtimeLayer(fmt.Sprint("envoy.reloadable_features.http_reject_path_with_fragment: ", reject)),
			Routes: "{match: {path: /a}, route: {cluster: web}}",
			Web:    func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) },
		}.Start(t)
		equal(t, "answer", dial(t, p.Addr).send(request("GET", "/a?b#c")).answer().String(), want)
	}
}

func TestRuntimeOverridesWeights(t *testing.T) {
	for keys, want := range map[string]string{"split.web: 0, split.other: 1": "200 other", "split.web: 0": "200 web", "unrelated: 0": "200 web"} {
		p := proxytest.Setup{
			Extra:    runtimeLayer(keys),
			Routes:   "{match: {prefix: /}, route: {weighted_clusters: {runtime_key_prefix: split, clusters: [{name: web, weight: 9}, {name: other, weight: 0}]}}}",
			Clusters: []string{cluster("other", "", named(t, "other"))},
		}.Start(t)
		equal(t, keys, p.Get("/").String(), want)
	}
}

func TestOverloadManagerTurnsRequestsAway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pressure")
	must(t, os.WriteFile(path, []byte("1"), 0o600))
	p := proxytest.Setup{
		Manager: "append_local_overload: true",
		Extra: fmt.Sprintf(`overload_manager: {refresh_interval: 0.01s, resource_monitors: [%s],
			actions: [{name: envoy.overload_actions.stop_accepting_requests, triggers: [{name: m, threshold: {value: 0.9}}]}]}`,
			proxytest.Filter("m", "resource_monitors.injected_resource.v3.InjectedResourceConfig", fmt.Sprintf("filename: %q", path))),
	}.Start(t)
	p.Counts("overload.envoy.overload_actions.stop_accepting_requests.active", 1)
	got := p.Get("/")
	equal(t, "answer", got.String()+" "+got.Header.Get("X-Envoy-Local-Overloaded"), "503 envoy overloaded true")
}

func TestValidateClusters(t *testing.T) {
	for _, c := range []struct {
		field          string
		fixed, dynamic bool
		want           string
	}{
		{"", false, false, "noted"}, {"", true, false, "refused"}, {"", true, true, "noted"},
		{"validate_clusters: true", false, true, "refused"}, {"validate_clusters: false", true, false, ""},
	} {
		s := setup{table: c.field, routes: "{match: {path: /a}, route: {cluster: wbe}}, " + toWeb, clusters: []string{cluster("web", "")}}
		boot, options := s.bootstrap(t), s.serverOptions()
		options.NoOwnClusters = c.fixed
		if c.dynamic {
			boot.Config.DynamicResources = new(bootstrapv3.Bootstrap_DynamicResources)
		}
		notes, err := server.Validate(boot, options)
		got, said := "", fmt.Sprint(notes, err)
		if strings.Contains(said, `"wbe"`) {
			got = map[bool]string{true: "noted", false: "refused"}[err == nil]
		}
		if got != c.want || strings.Contains(said, `"web"`) {
			t.Errorf("%+v: got %s", c, said)
		}
	}
}

func TestRoutesAndHashesSeeWhatFiltersHaveSet(t *testing.T) {
	f := setup{
		routes: `{match: {prefix: /, dynamic_metadata: [{filter: auth, path: [{key: role}], value: {string_match: {exact: admin}}}]}, direct_response: {status: 201}},
			{match: {prefix: /, filter_state: [{key: user, string_match: {exact: guest}}]}, direct_response: {status: 202}},
			{match: {prefix: /header}, route: {cluster: web, hash_policy: [{header: {header_name: user}}]}},
			{match: {prefix: /}, route: {cluster: web, hash_policy: [{filter_state: {key: user}}]}}`,
		clusters: []string{cluster("web", "lb_policy: RING_HASH", named(t, "a"), named(t, "b"), named(t, "c"))},
	}.hooked(t, onRequest(func(x *filter.Exchange) *filter.Reply {
		x.SetMetadata("auth", "role", structpb.NewStringValue(x.Request.Header.Get("Role")))
		x.SetFilterState("user", stream.HashableText(x.Request.Header.Get("User")))
		x.Reroute()
		return nil
	}))
	equal(t, "metadata", f.get("/", "Role: admin").StatusCode, 201)
	equal(t, "filter state", f.get("/", "User: guest").StatusCode, 202)
	for i := range 20 {
		user := fmt.Sprint("User: ", i)
		equal(t, user, f.get("/", user).String(), f.get("/header", user).String())
	}
}
