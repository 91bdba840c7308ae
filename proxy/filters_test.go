package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
)

const (
	textType     = "type.googleapis.com/google.protobuf.StringValue"
	filterConfig = `"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig`
)

func text(value string) string { return `{"@type": ` + textType + `, value: ` + value + "}" }

// tagger is a filter that adds its configured text to the request, and obeys a few special ones.
func tagger(config *anypb.Any) (proxy.Middleware, error) {
	var tag wrapperspb.StringValue
	if err := config.UnmarshalTo(&tag); err != nil || tag.GetValue() == "invalid" {
		return nil, errors.New("a bad tag")
	}
	return func(next http.Handler) http.Handler {
		if tag.GetValue() == "nothing" {
			return nil
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Header.Add("X-Tags", tag.GetValue()); tag.GetValue() {
			case "deny":
				http.Error(w, r.URL.Path, http.StatusForbidden)
			case "panic":
				panic("in a filter")
			case "strip":
				http.StripPrefix("/strip", next).ServeHTTP(w, r)
			default:
				next.ServeHTTP(w, r)
			}
		})
	}, nil
}

var withTagger = proxy.Options{HTTPFilters: map[string]proxy.HTTPFactory{
	textType: func(_ *lds.FilterContext, config *anypb.Any) (proxy.HTTPFilter, error) {
		middleware, err := tagger(config)
		return proxy.HTTPFilter{Middleware: middleware, ForRoute: tagger}, err
	},
}}

func TestMiddleware(t *testing.T) {
	at := func(path, configs string) string {
		return "{match: {prefix: " + path + "}, route: {cluster: web}, typed_per_filter_config: {" + configs + "}}"
	}
	f := setup{
		options: withTagger, manager: "normalize_path: true",
		filters: "{name: a, typed_config: " + text("a") + "}, {name: b, typed_config: " + text("b") + "}, {name: c, disabled: true, typed_config: " + text("c") + "}",
		host:    "typed_per_filter_config: {b: " + text("host") + "}",
		routes: list(at("/plain", ""), at("/own", "b: "+text("route")), at("/off", "a: {"+filterConfig+", disabled: true}"),
			at("/on", "c: {"+filterConfig+", config: {}}"), at("/again", "b: {"+filterConfig+", config: {}}"),
			at("/deny", "a: "+text("deny")), at("/panic", "a: "+text("panic")), at("/strip", "a: "+text("strip"))),
		clusters: web(backend(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI, r.Header["X-Tags"]) })),
	}.start(t)
	equal(t, "after a panic", f.dial().send(request("GET", "/panic")).rest(), "")
	for target, want := range map[string]string{
		"/plain%2f?a;b": "200 /plain%2f?a;b[a host]", "/own": "200 /own[a route]", "/off": "200 /off[host]", "/on": "200 /on[a host c]",
		"/again":     "200 /again[a host]", // switching a filter on does not take the host's configuration away
		"/x/../deny": "403 /deny", "/strip/a%2fb": "200 /a%2fb[strip host]", "/nowhere": "404",
	} {
		got := f.get(target)
		equal(t, target, got.String(), want)
		equal(t, "server", got.Header.Get("Server"), "envoy")
	}
}

func TestMiddlewaresContextEndsWithItsRequest(t *testing.T) {
	ended := make(chan string, 2)
	f := setup{filters: "{name: a, typed_config: " + text("a") + "}", options: proxy.Options{HTTPFilters: map[string]proxy.HTTPFactory{
		textType: func(*lds.FilterContext, *anypb.Any) (proxy.HTTPFilter, error) {
			return proxy.HTTPFilter{Middleware: func(http.Handler) http.Handler {
				return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					context.AfterFunc(r.Context(), func() { ended <- r.URL.Path })
				})
			}}, nil
		},
	}}}.start(t)
	w := f.dial()
	for _, path := range []string{"/first", "/second"} {
		w.send(request("GET", path)).answer()
		equal(t, "ended", receive(t, ended), path)
	}
}

func TestMiddlewareSeesTheValuesOfItsConnectionInBothVersions(t *testing.T) {
	type key struct{}
	f := setup{
		filters: "{name: a, typed_config: " + text("a") + "}",
		wrap: func(factory lds.Factory) lds.Factory {
			return func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
				next, err := factory(fc, config)
				return func(ctx context.Context, conn *lds.Conn) { next(context.WithValue(ctx, key{}, "noted"), conn) }, err
			}
		},
		options: proxy.Options{HTTPFilters: map[string]proxy.HTTPFactory{textType: func(*lds.FilterContext, *anypb.Any) (proxy.HTTPFilter, error) {
			return proxy.HTTPFilter{Middleware: func(http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Value", fmt.Sprint(r.Context().Value(key{})))
				})
			}}, nil
		}}},
	}.start(t)
	for _, major := range []int{1, 2} {
		resp, err := f.client(major).Get(f.url("/"))
		must(t, err)
		must(t, resp.Body.Close())
		equal(t, resp.Proto, resp.Header.Get("Value"), "noted")
	}
}

func TestWhatIsRejected(t *testing.T) {
	typed := func(typ, fields string) string {
		return "{" + list(`"@type": `+extensions+"filters.http."+typ, fields) + "}"
	}
	filter := func(typ, config, fields string) string {
		return "{" + list("name: f, typed_config: "+typed(typ, config), fields) + "}"
	}
	perRoute := func(config string) string { return "typed_per_filter_config: {f: " + config + "}" }
	action := func(fields string) string { return "{match: {prefix: /}, route: {" + fields + "}}" }
	const rbac, fault, cors = "rbac.v3.RBAC", "fault.v3.HTTPFault", "cors.v3.Cors"
	const abort, enable = "abort: {http_status: 503, percentage: {numerator: 1}}", "{" + filterConfig + ", config: {}}"
	for name, c := range map[string]struct {
		setup
		want string // a part of the error; empty if it is accepted with a note
	}{
		"RBAC":                 {setup{filters: filter(rbac, "", "")}, "http_filters[0]"},
		"skipped RBAC":         {setup{filters: filter(rbac, "", ""), host: perRoute(typed(rbac+"PerRoute", "")), skip: []string{"f"}}, ""},
		"optional":             {setup{filters: filter(rbac, "", "is_optional: true"), host: perRoute(typed(rbac+"PerRoute", ""))}, ""},
		"disabled":             {setup{filters: filter(rbac, "", "disabled: true")}, ""},
		"disabled twice":       {setup{filters: filter(rbac, "", "disabled: true"), host: perRoute("{" + filterConfig + ", disabled: true}")}, ""},
		"enabled by a host":    {setup{filters: filter(rbac, "", "disabled: true"), host: perRoute(enable)}, "virtual_hosts[0].typed_per_filter_config[f]"},
		"enabled, optionally":  {setup{filters: filter(rbac, "", "disabled: true"), table: perRoute("{" + filterConfig + ", is_optional: true, config: {}}")}, "RBAC"},
		"enabled by a cluster": {setup{filters: filter(rbac, "", "disabled: true"), routes: action("weighted_clusters: {clusters: [{name: a, weight: 1, " + perRoute(enable) + "}]}")}, "RBAC"},
		"config of no filter":  {setup{host: perRoute(typed(rbac+"PerRoute", ""))}, ""},
		"empty fault":          {setup{filters: filter(fault, "", "")}, ""},
		"fault of 0%":          {setup{filters: filter(fault, "abort: {http_status: 503, percentage: {numerator: 0}}", "")}, ""},
		"fault":                {setup{filters: filter(fault, abort, "")}, "HTTPFault"},
		"fault on a route":     {setup{filters: filter(fault, "", ""), host: perRoute(typed(fault, "delay: {fixed_delay: 1s, percentage: {numerator: 5}}"))}, "HTTPFault"},
		"idle CORS":            {setup{filters: filter(cors, "", "")}, ""},
		"CORS policy":          {setup{filters: filter(cors, "", ""), host: perRoute(typed(cors+"Policy", ""))}, "CorsPolicy"},
		"old CORS policy":      {setup{filters: filter(cors, "", ""), routes: action("cluster: a, cors: {allow_methods: GET}")}, "route.cors"},
		"CORS woken below":     {setup{filters: filter(cors, "", "disabled: true"), host: "cors: {allow_methods: GET}", routes: "{match: {prefix: /}, route: {cluster: a}, " + perRoute(enable) + "}"}, "CorsPolicy"},
		"no handler":           {setup{options: withTagger, filters: "{name: f, typed_config: " + text("nothing") + "}"}, "filter f returned a nil handler"},
		"bad host":             {setup{routes: action("cluster: a, host_rewrite_literal: a b")}, "route.host_rewrite_literal"},
		"bad weighted host":    {setup{routes: action("weighted_clusters: {clusters: [{name: a, weight: 1, host_rewrite_literal: a/b}]}")}, "clusters[0].host_rewrite_literal"},
		"bad mirror host":      {setup{routes: action("cluster: a, request_mirror_policies: [{cluster: b, host_rewrite_literal: a b}]")}, "policies[0].host_rewrite_literal"},
		"bad scheme":           {setup{routes: `{match: {prefix: /}, redirect: {scheme_redirect: "a\r\nb: c"}}`}, "scheme_redirect"},
		"router twice":         {setup{filters: router}, "must be the last"},
		"factory error":        {setup{options: withTagger, filters: "{name: f, typed_config: " + text("invalid") + "}"}, "a bad tag"},
		"per-route error":      {setup{options: withTagger, filters: "{name: f, typed_config: " + text("a") + "}", host: perRoute(text("invalid"))}, "a bad tag"},
		"CONNECT-UDP":          {setup{manager: "upgrade_configs: [{upgrade_type: CONNECT-UDP}]"}, "UDP tunnels"},
		"HTTP/3":               {setup{manager: "codec_type: HTTP3"}, "codec_type"},
		"internal redirects":   {setup{routes: action("cluster: a, internal_redirect_policy: {response_headers_to_copy: [host]}")}, "response_headers_to_copy[0]"},
		"Proxy-Status":         {setup{manager: "proxy_status_config: {}"}, "proxy_status_config"},
		"mapper of a lack":     {setup{manager: "local_reply_config: {mappers: [{filter: {or_filter: {filters: [{not_health_check_filter: {}}, {extension_filter: {name: a}}]}}}]}"}, "filters[1].extension_filter"},
		"two ways to a client": {setup{manager: "use_remote_address: true, original_ip_detection_extensions: [{name: a, typed_config: {\"@type\": " + extensions + "http.original_ip_detection.xff.v3.XffConfig}}]"}, "use_remote_address"},
		"no weight":            {setup{routes: action("weighted_clusters: {clusters: [{name: a}]}")}, "weights"},
		"negative timeout":     {setup{routes: action("cluster: a, timeout: -1s")}, "route.timeout"},
		"bad regex":            {setup{routes: "{match: {safe_regex: {regex: 'a)|(b'}}, route: {cluster: a}}"}, "match.safe_regex.regex"},
		"huge regex":           {setup{routes: "{match: {safe_regex: {regex: '(" + strings.Repeat("a", 100) + "){1000}'}}, route: {cluster: a}}"}, "exceeds the limit"},
		"bad substitution":     {setup{routes: action(`cluster: a, regex_rewrite: {pattern: {regex: a}, substitution: '\1'}`)}, "substitution"},
		"editing the host":     {setup{host: "request_headers_to_remove: [host]"}, "may be edited"},
		"unknown operator":     {setup{host: `request_headers_to_add: [{header: {key: a, value: "%NO_SUCH(a)%"}}]`}, "NO_SUCH"},
		"large body":           {setup{routes: "{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: " + strings.Repeat("a", 4097) + "}}}"}, "4096"},
		"compressor":           {setup{filters: filter("compressor.v3.Compressor", "", "")}, ""},
		"coded requests":       {setup{filters: filter("compressor.v3.Compressor", "request_direction_config: {}", "")}, "Compressor"},
		"closing at a drain":   {setup{tcp: "cluster: a, check_drain_close: true"}, "check_drain_close"},
		"tunnelling":           {setup{tcp: "cluster: a, tunneling_config: {hostname: a, use_post: true}"}, "use_post"},
	} {
		ignored, err := server.Validate(c.bootstrap(t), c.serverOptions())
		if c.want == "" && (err != nil || len(ignored) == 0) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got error %v and notes %v, want error %q", name, err, ignored, c.want)
		}
	}
}

// The binary does not link the fault filter's type, so it may come as bytes or as a struct, in either spelling.
func TestFaultIsInertOnlyAtZeroHoweverItArrives(t *testing.T) {
	const typeURL = extensions + "filters.http.fault.v3.HTTPFault"
	nest := func(inner []byte, path ...protowire.Number) []byte {
		for _, number := range slices.Backward(path) {
			inner = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), inner)
		}
		return inner
	}
	for field, path := range map[string][]protowire.Number{"delay": {1, 4}, "abort": {2, 3}, "responseRateLimit": {7, 2}, "response_rate_limit": {7, 2}} {
		for _, numerator := range []uint64{0, 1, 1e6} {
			body := fmt.Sprintf("%s: {percentage: {numerator: %d, denominator: MILLION}}", field, numerator)
			plain := setup{filters: `{name: f, typed_config: {"@type": ` + typeURL + ", " + body + "}}"}
			wrapped := setup{filters: `{name: f, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + typeURL + ", value: {" + body + "}}}"}

			percent, err := proto.Marshal(&typev3.FractionalPercent{Numerator: uint32(numerator), Denominator: typev3.FractionalPercent_MILLION})
			must(t, err)
			binary, manager := plain.bootstrap(t), new(hcmv3.HttpConnectionManager)
			typed := binary.Config.GetStaticResources().GetListeners()[0].GetFilterChains()[0].GetFilters()[0].GetTypedConfig()
			must(t, typed.UnmarshalTo(manager))
			manager.HttpFilters[0].ConfigType = &hcmv3.HttpFilter_TypedConfig{TypedConfig: &anypb.Any{TypeUrl: typeURL, Value: nest(percent, path...)}}
			must(t, typed.MarshalFrom(manager))

			for way, boot := range map[string]*server.Bootstrap{"YAML": plain.bootstrap(t), "TypedStruct": wrapped.bootstrap(t), "bytes": binary} {
				if _, err := server.Validate(boot, plain.serverOptions()); (err == nil) != (numerator == 0) {
					t.Errorf("%s as %s: got error %v", body, way, err)
				}
			}
		}
	}
}
