package extauthz_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/extauthz"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const grpcService = "grpc_service: {envoy_grpc: {cluster_name: authz}, timeout: 30s}"

type checker func(context.Context, *authv3.CheckRequest) (*authv3.CheckResponse, error)

func (c checker) Check(ctx context.Context, req *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	return c(ctx, req)
}

// obey answers with the JSON in the request's header x-answer.
func obey(_ context.Context, req *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	resp := new(authv3.CheckResponse)
	return resp, protojson.Unmarshal([]byte(req.GetAttributes().GetRequest().GetHttp().GetHeaders()["x-answer"]), resp)
}

// recorder allows every request, and hands it to the test.
func recorder() (checker, <-chan *authv3.AttributeContext) {
	asked := make(chan *authv3.AttributeContext, 16)
	return func(_ context.Context, req *authv3.CheckRequest) (*authv3.CheckResponse, error) {
		asked <- req.GetAttributes()
		return new(authv3.CheckResponse), nil
	}, asked
}

func serve(t *testing.T, check checker) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := grpc.NewServer()
	authv3.RegisterAuthorizationServer(s, check)
	go s.Serve(l) //nolint:errcheck // it ends with Stop
	t.Cleanup(s.Stop)
	return proxytest.Cluster("authz", "http2_protocol_options: {}", l.Addr().String())
}

// setup has a backend that answers with the target, the body, and the headers whose names start with "X-U".
func setup(cluster string, fields ...string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{extauthz.Definition(), extauthz.NetworkDefinition()}, Clusters: []string{cluster},
		Filters: proxytest.Filter("authz", "filters.http.ext_authz.v3.ExtAuthz", proxytest.List(fields...)),
		Web: func(w http.ResponseWriter, r *http.Request) {
			shown := map[string][]string{}
			for name, values := range r.Header {
				if strings.HasPrefix(name, "X-U") || strings.HasPrefix(name, "X-Envoy-Auth") {
					shown[name] = values
				}
			}
			body, _ := io.ReadAll(r.Body)
			fmt.Fprint(w, r.RequestURI, " ", strings.TrimPrefix(fmt.Sprint(shown), "map"), string(body))
		},
	}
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func header(key, value, more string) string {
	return fmt.Sprintf(`{"header": {"key": %q, "value": %q}%s}`, key, value, more)
}

func TestDenials(t *testing.T) {
	p := setup(serve(t, obey), grpcService, "failure_mode_allow: true, stat_prefix: waf, max_denied_response_body_bytes: 7").Start(t)
	expect(t, p.Get("/", `X-Answer: {"status": {"code": 7}}`).String(), "403")
	expect(t, p.Get("/", `X-Answer: {"status": {"code": 14}, "ok_response": {}}`).String(), "403")
	got := p.Get("/", `X-Answer: {"status": {"code": 16}, "denied_response": {"status": {"code": 302}, "body": "sign in first", "headers": [`+
		header("set-cookie", "a", "")+","+header("set-cookie", "b", "")+","+header("content-length", "1", "")+`]}}`)
	expect(t, got.String(), "302 sign in")
	expect(t, got.Header["Set-Cookie"], []string{"a", "b"})
	p.Counts("http.test.ext_authz.waf.denied", 3)
	p.Counts("cluster.web.ext_authz.waf.denied", 3)
	p.Counts("cluster.web.upstream_rq_total", 0)
}

func TestAServiceThatFailsDeniesUnlessToldOtherwise(t *testing.T) {
	answers := func(handler http.HandlerFunc) string {
		return proxytest.Cluster("authz", "http2_protocol_options: {}", proxytest.Backend(t, handler))
	}
	for name, cluster := range map[string]string{
		"no cluster": "",
		"no host":    proxytest.Cluster("authz", ""),
		"error": serve(t, func(context.Context, *authv3.CheckRequest) (*authv3.CheckResponse, error) {
			return nil, status.Error(codes.Internal, "broken")
		}),
		"slow": serve(t, func(ctx context.Context, _ *authv3.CheckRequest) (*authv3.CheckResponse, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}),
		"not gRPC":   answers(func(http.ResponseWriter, *http.Request) {}),
		"no message": answers(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "0") }),
		"no status":  answers(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "\x00\x00\x00\x00\x00") }),
	} {
		t.Run(name, func(t *testing.T) {
			const service = "grpc_service: {envoy_grpc: {cluster_name: authz}}"
			p := setup(cluster, service).Start(t)
			expect(t, p.Get("/").String(), "403")
			p.Counts("http.test.ext_authz.error", 1)
			p = setup(cluster, service, "failure_mode_allow: true, failure_mode_allow_header_add: true").Start(t)
			expect(t, p.Get("/").String(), "200 / [X-Envoy-Auth-Failure-Mode-Allowed:[true]]")
			p.Counts("http.test.ext_authz.failure_mode_allowed", 1)
		})
	}
	p := setup(serve(t, obey), grpcService, "status_on_error: {code: 503}").Start(t)
	expect(t, p.Get("/", `X-Answer: {"error_response": {"body": "later"}}`).String(), "503 later")
}

func TestAClientCannotMakeTheCheckFail(t *testing.T) {
	deny := func(context.Context, *authv3.CheckRequest) (*authv3.CheckResponse, error) {
		resp := new(authv3.CheckResponse)
		return resp, protojson.Unmarshal([]byte(`{"status": {"code": 7}}`), resp)
	}
	p := setup(serve(t, deny), grpcService, "failure_mode_allow: true, with_request_body: {max_request_bytes: 8}").Start(t)
	expect(t, p.Do("POST", "/?\xff", strings.NewReader("\xff"), "X-A: \xff", "X-Request-Id: \xfe").String(), "403")
	expect(t, p.Do("POST", "/", strings.NewReader("too long a body")).String(), "413 Payload Too Large")
	expect(t, p.Do("POST", "/", io.MultiReader(strings.NewReader("too long a body"))).String(), "413 Payload Too Large")
	p.Counts("http.test.ext_authz.denied", 1)
}

func TestWhatTheServiceIsTold(t *testing.T) {
	record, asked := recorder()
	s := setup(serve(t, func(ctx context.Context, req *authv3.CheckRequest) (*authv3.CheckResponse, error) {
		expect(t, metadata.ValueFromIncomingContext(ctx, "x-from"), []string{"site.test"})
		return record(ctx, req)
	}), `grpc_service: {envoy_grpc: {cluster_name: authz}, timeout: 30s, initial_metadata: [{key: x-from, value: "%REQ(:authority)%"}]}`,
		"with_request_body: {max_request_bytes: 4, allow_partial_message: true}, route_metadata_context_namespaces: [shop]",
		`allowed_headers: {patterns: [{prefix: x-a}, {prefix: x-envoy-auth}, {exact: ":path"}]}, disallowed_headers: {patterns: [{exact: x-ab}]}`)
	settings := func(fields string) string {
		return "typed_per_filter_config: {authz: " + proxytest.Typed("filters.http.ext_authz.v3.ExtAuthzPerRoute", fields) + "}"
	}
	s.Host = settings("check_settings: {context_extensions: {a: host, b: host}}")
	s.Routes = "{match: {prefix: /off}, route: {cluster: web}, " + settings("disabled: true") + "}, " +
		"{match: {prefix: /bare}, route: {cluster: web}, " + settings("check_settings: {disable_request_body_buffering: true}") + "}, " +
		"{match: {prefix: /}, route: {cluster: web}, metadata: {filter_metadata: {shop: {k: v}, other: {}}}, " + settings("check_settings: {context_extensions: {b: route}}") + "}"
	p := s.Start(t)
	expect(t, p.Get("/off").String(), "200 /off []")
	expect(t, p.Do("PUT", "/p?q", strings.NewReader("abcdefg"), "X-A: 1", "X-A: 2", "X-Ab: 3", "X-B: 4").String(), "200 /p?q []abcdefg")
	got := <-asked
	req := got.GetRequest().GetHttp()
	expect(t, fmt.Sprintln(req.GetMethod(), req.GetScheme(), req.GetHost(), req.GetPath(), req.GetProtocol(), req.GetSize(), req.GetBody()),
		"PUT http site.test /p?q HTTP/1.1 7 abcd\n")
	expect(t, req.GetHeaders(), map[string]string{":path": "/p?q", "x-a": "1,2", "x-envoy-auth-partial-body": "true"})
	expect(t, got.GetContextExtensions(), map[string]string{"a": "host", "b": "route"})
	expect(t, got.GetSource().GetAddress().GetSocketAddress().GetAddress(), "127.0.0.1")
	expect(t, len(got.GetRouteMetadataContext().GetFilterMetadata()), 1)

	p.Do("PUT", "/bare", strings.NewReader("abc"), "X-Envoy-Auth-Partial-Body: false")
	req = (<-asked).GetRequest().GetHttp()
	expect(t, req.GetBody(), "")
	expect(t, req.GetHeaders(), map[string]string{":path": "/bare"})
}

func TestTheServiceIsHeldToTheHeaderLimits(t *testing.T) {
	add := func(_ context.Context, req *authv3.CheckRequest) (*authv3.CheckResponse, error) {
		added := map[string]string{
			"/small": header("x-a", "1", ""),
			"/large": header("x-a", strings.Repeat("a", 2048), ""),
			"/many":  strings.TrimSuffix(strings.Repeat(header("x-a", "1", `, "append": true`)+",", 30), ","),
		}[req.GetAttributes().GetRequest().GetHttp().GetPath()]
		resp := new(authv3.CheckResponse)
		return resp, protojson.Unmarshal([]byte(`{"ok_response": {"headers": [`+added+`]}}`), resp)
	}
	s := setup(serve(t, add), grpcService, "failure_mode_allow: true")
	s.Manager = "max_request_headers_kb: 2, common_http_protocol_options: {max_headers_count: 30}"
	p := s.Start(t)
	expect(t, []string{p.Get("/small").String(), p.Get("/large").String(), p.Get("/many").String()}, []string{"200 /small []", "500", "500"})
	p.Counts("http.test.ext_authz.request_header_limits_reached", 2)
	p.Counts("http.test.ext_authz.ok", 1)
}

func TestTheServiceEditsAnAllowedRequest(t *testing.T) {
	s := setup(serve(t, obey), grpcService, "clear_route_cache: true")
	s.Routes = `{match: {prefix: /, headers: [{name: x-admin}]}, direct_response: {status: 202}}, {match: {prefix: /}, route: {cluster: web}}`
	s.Probe(func(x *filter.Exchange) {
		if value := match.Lookup(x.Metadata, "envoy.filters.http.ext_authz", "k"); value != nil {
			x.Request.Header.Set("X-Um", value.GetStringValue())
		}
	})
	p := s.Start(t)
	got := p.Get("/p?a=1&b=2&c=3", "X-U1: client", "X-U1: client", "X-U2: client", "X-U3: client", `X-Answer: {"dynamic_metadata": {"k": "v"}, "ok_response": {`+
		`"headers": [`+header("x-u1", "set", "")+","+header("x-u2", "more", `, "append": true`)+`], "headers_to_remove": ["x-u3", "host", ":path"],`+
		`"response_headers_to_add": [`+header("x-r", "1", "")+`], "query_parameters_to_set": [{"key": "a", "value": "%20"}], "query_parameters_to_remove": ["b"]}}`)
	expect(t, got.String(), "200 /p?c=3&a=%20 [X-U1:[set] X-U2:[client more] X-Um:[v]]")
	expect(t, got.Header["X-R"], []string{"1"})
	allow := func(fields string) string { return p.Get("/", `X-Answer: {"ok_response": {`+fields+`}}`).String() }
	expect(t, allow(`"headers": [`+header("x-admin", "1", "")+`]`), "202")
	expect(t, allow(`"headers": [`+header(":path", "/new", "")+`]`), "200 /new []")
	expect(t, allow(`"headers": [`+header("x-u", "a\r\nx-admin: 1", "")+`]`), "500")
	expect(t, allow(`"headers": [`+header("", "a", "")+`]`), "500")
	expect(t, allow(`"query_parameters_to_set": [{"key": "a", "value": "1&b=2"}]`), "500")
	p.Counts("http.test.ext_authz.invalid", 3)
}

func TestMutationRules(t *testing.T) {
	answer := `X-Answer: {"ok_response": {"headers": [` + header("x-u1", "1", "") + "," + header("x-u2", "2", "") + "," + header("x-envoy-auth", "3", "") + `]}}`
	for rules, want := range map[string]string{
		"disallow_expression: {regex: x-u2}":                  "200 / [X-U1:[1]]",
		"disallow_all: true, allow_expression: {regex: x-u2}": "200 / [X-U2:[2]]",
		"allow_envoy: true, disallow_is_error: true":          "200 / [X-Envoy-Auth:[3] X-U1:[1] X-U2:[2]]",
		"disallow_is_error: true":                             "500",
	} {
		p := setup(serve(t, obey), grpcService, "decoder_header_mutation_rules: {"+rules+"}").Start(t)
		expect(t, p.Get("/", answer).String(), want)
	}
}

func TestADisabledFilterAsksNobody(t *testing.T) {
	const gate = "filter_enabled_metadata: {filter: f, path: [{key: k}], value: {present_match: true}"
	for fields, want := range map[string]string{
		gate + "}":               "200 / []",
		gate + ", invert: true}": "403",
		"filter_enabled: {default_value: {numerator: 0}}":                                                         "200 / []",
		"filter_enabled: {default_value: {numerator: 0}}, deny_at_disable: {default_value: true, runtime_key: k}": "403",
	} {
		expect(t, setup("", grpcService, fields).Start(t).Get("/").String(), want)
	}
}

func TestTheNetworkFilter(t *testing.T) {
	allow, asked := recorder()
	deny := func(context.Context, *authv3.CheckRequest) (*authv3.CheckResponse, error) {
		resp := new(authv3.CheckResponse)
		return resp, protojson.Unmarshal([]byte(`{"status": {"code": 7}}`), resp)
	}
	for _, c := range []struct {
		cluster, fields, counter string
		served                   bool
	}{
		{serve(t, deny), "failure_mode_allow: true", "denied", false}, {"", "", "error", false},
		{"", "failure_mode_allow: true", "failure_mode_allowed", true}, {serve(t, allow), "", "ok", true},
	} {
		s := setup(c.cluster)
		s.Filters, s.Network = "", proxytest.Filter("authz", "filters.network.ext_authz.v3.ExtAuthz", proxytest.List("stat_prefix: tcp", grpcService, c.fields))
		p := s.Start(t)
		resp, err := p.Client.Get("http://" + p.Addr)
		if err == nil {
			resp.Body.Close()
		}
		expect(t, err == nil, c.served)
		p.Counts("ext_authz.tcp."+c.counter, 1)
	}
	expect(t, (<-asked).GetDestination().GetAddress().GetSocketAddress().GetAddress(), "127.0.0.1")
}
