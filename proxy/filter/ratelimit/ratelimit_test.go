package ratelimit_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/ratelimit"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// service gives one answer, in JSON. With none it never answers.
type service struct {
	answer string
	asked  chan string
}

func (s service) ShouldRateLimit(ctx context.Context, req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	text := req.GetDomain()
	for _, d := range req.GetDescriptors() {
		var entries []string
		for _, e := range d.GetEntries() {
			entries = append(entries, e.GetKey()+"="+e.GetValue())
		}
		if d.GetHitsAddend() != nil {
			entries = append(entries, fmt.Sprint("hits:", d.GetHitsAddend().GetValue()))
		}
		if d.GetLimit() != nil {
			entries = append(entries, fmt.Sprint(d.GetLimit().GetRequestsPerUnit(), "/", d.GetLimit().GetUnit()))
		}
		text += fmt.Sprint(entries)
	}
	s.asked <- text
	if s.answer == "" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	resp := new(rlsv3.RateLimitResponse)
	return resp, protojson.Unmarshal([]byte(s.answer), resp)
}

const (
	ok      = `{"overall_code": "OK"}`
	patient = "timeout: 30s"
)

func generic(value string) string {
	return "{actions: [{generic_key: {descriptor_value: " + value + "}}]}"
}

func setup(t *testing.T, answer string, fields ...string) (proxytest.Setup, <-chan string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, asked := grpc.NewServer(), make(chan string, 16)
	rlsv3.RegisterRateLimitServiceServer(s, service{answer, asked})
	go s.Serve(l) //nolint:errcheck // it ends with Stop
	t.Cleanup(s.Stop)
	return proxytest.Setup{
		Definitions: []filter.Definition{ratelimit.Definition()}, Host: "rate_limits: [" + generic("host") + "]",
		Clusters: []string{proxytest.Cluster(`"outbound|81||limits"`, "http2_protocol_options: {}", l.Addr().String())},
		Filters: proxytest.Filter("limit", "filters.http.ratelimit.v3.RateLimit",
			proxytest.List(`domain: d, rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: "outbound|81||limits"}}}`, proxytest.List(fields...))),
		Web: func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "web", r.Header.Get("X-Added")) },
	}, asked
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

const over = `{"overall_code": "OVER_LIMIT", "raw_body": "c2xvdw==", "response_headers_to_add": [{"key": "x-why", "value": "quota"}],
	"request_headers_to_add": [{"key": "x-added", "value": "!"}], "statuses": [
	{"code": "OK", "current_limit": {"requests_per_unit": 1000, "unit": "HOUR"}, "limit_remaining": 9, "duration_until_reset": "99s"},
	{"code": "OVER_LIMIT", "current_limit": {"name": "ip", "requests_per_unit": 10, "unit": "MINUTE"}, "duration_until_reset": "7s"}]}`

func TestOverTheLimit(t *testing.T) {
	s, _ := setup(t, over, patient, "rate_limits: ["+generic("a")+", "+generic("b")+"], rate_limited_as_resource_exhausted: true",
		"enable_x_ratelimit_headers: DRAFT_VERSION_03, enable_retry_after_header: true",
		`response_headers_to_add: [{header: {key: x-own, value: "1"}}]`)
	p := s.Start(t)
	got := p.Get("/")
	expect(t, got.String(), "429 slow")
	for name, want := range map[string]string{
		"X-Envoy-Ratelimited": "true", "X-Why": "quota", "X-Own": "1", "Retry-After": "7",
		"X-Ratelimit-Limit": `10, 1000;w=3600, 10;w=60;name="ip"`, "X-Ratelimit-Remaining": "0", "X-Ratelimit-Reset": "7",
	} {
		expect(t, strings.Join(got.Header[name], "|"), want)
	}
	expect(t, p.Do("POST", "/", nil, "Content-Type: application/grpc").Header.Get("Grpc-Status"), "8")
	p.Counts("cluster.web.ratelimit.over_limit", 2)
}

func TestALimitThatIsNotEnforcedOnlyCounts(t *testing.T) {
	s, _ := setup(t, over, patient, "filter_enforced: {default_value: {numerator: 0}}, stat_prefix: trial")
	p := s.Start(t)
	got := p.Get("/")
	expect(t, got.String()+got.Header.Get("X-Why")+got.Header.Get("X-Envoy-Ratelimited"), "200 web!quota")
	p.Counts("cluster.web.ratelimit.trial.over_limit", 1)
}

func TestAServiceThatFails(t *testing.T) {
	for _, answer := range []string{"", "not JSON", "{}"} {
		for fields, want := range map[string]string{
			"": "200 web", "failure_mode_deny: true": "500", "failure_mode_deny: true, status_on_error: {code: 503}": "503",
		} {
			s, _ := setup(t, answer, fields)
			p := s.Start(t)
			expect(t, p.Get("/").String(), want)
			p.Counts("cluster.web.ratelimit.error", 1)
		}
	}
}

func TestWhichLimitsApply(t *testing.T) {
	s, asked := setup(t, ok, patient)
	own := "rate_limits: [" + generic("route") + ", {stage: 1, actions: [{remote_address: {}}]}]"
	route := func(path, action, perRoute string) string {
		if perRoute != "" {
			perRoute = "typed_per_filter_config: {limit: " + proxytest.Typed("filters.http.ratelimit.v3.RateLimitPerRoute", perRoute) + "}"
		}
		return "{" + proxytest.List("match: {path: "+path+"}, route: {"+proxytest.List("cluster: web", action)+"}", perRoute) + "}"
	}
	s.Routes = proxytest.List(route("/none", "", "vh_rate_limits: IGNORE"), route("/host", "", ""), route("/route", own, ""),
		route("/both", own+", include_vh_rate_limits: true", ""), route("/include", own, "vh_rate_limits: INCLUDE"),
		route("/own", own, "domain: e, rate_limits: ["+generic("own")+"]"),
		route("/end", "", `rate_limits: [{apply_on_stream_done: true, hits_addend: {format: "%BYTES_SENT%"}, actions: [{destination_cluster: {}}]}]`))
	p := s.Start(t)
	expect(t, p.Get("/none").String(), "200 web")
	for path, want := range map[string]string{
		"/host": "d[generic_key=host]", "/route": "d[generic_key=route]", "/both": "d[generic_key=route][generic_key=host]",
		"/include": "d[generic_key=route][generic_key=host]", "/own": "e[generic_key=own]", "/end": "d[destination_cluster=web hits:3]",
	} {
		expect(t, p.Get(path).String(), "200 web")
		expect(t, <-asked, want)
	}
}

func TestActions(t *testing.T) {
	var limits, want []string
	for _, c := range [][2]string{
		{"actions: [{source_cluster: {}}, {remote_address: {}}]", "[source_cluster=front remote_address=127.0.0.1]"},
		{"actions: [{masked_remote_address: {v4_prefix_mask_len: 8}}]", "[masked_remote_address=127.0.0.0/8]"},
		{"actions: [{request_headers: {header_name: x-a, descriptor_key: a}}]", "[a=!1]"},
		{"actions: [{remote_address: {}}, {request_headers: {header_name: x-b, descriptor_key: b}}]", ""},
		{`actions: [{request_headers: {header_name: x-b, descriptor_key: b, skip_if_absent: true}}, {request_headers: {header_name: ":method", descriptor_key: m}}]`, "[m=GET]"},
		{"actions: [{query_parameters: {query_parameter_name: q, descriptor_key: q}}]", "[q=a b]"},
		{"actions: [{header_value_match: {descriptor_value: v, headers: [{name: x-a}]}}]", "[header_match=v]"},
		{"actions: [{header_value_match: {descriptor_value: v, expect_match: false, headers: [{name: x-a}]}}]", ""},
		{"actions: [{query_parameter_value_match: {descriptor_value: v, query_parameters: [{name: q, present_match: true}]}}]", "[query_match=v]"},
		{`actions: [{remote_address_match: {descriptor_value: "%PROTOCOL%", address_matcher: {ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}}}]`, "[remote_address_match=HTTP/1.1]"},
		{`actions: [{remote_address_match: {descriptor_value: v, address_matcher: {invert_match: true, ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}}}]`, ""},
		{"actions: [{metadata: {descriptor_key: m, source: ROUTE_ENTRY, metadata_key: {key: n, path: [{key: k}]}}}]", "[m=v]"},
		{"actions: [{metadata: {descriptor_key: m, default_value: none, metadata_key: {key: n, path: [{key: k}]}}}]", "[m=none]"},
		{"actions: [{destination_cluster: {}}], hits_addend: {number: 5}, limit: {rate_limit: {requests_per_unit: 2, unit: DAY}}", "[destination_cluster=web hits:5 2/DAY]"},
		{`actions: [{destination_cluster: {}}], hits_addend: {format: "%REQ(x-hits)%"}`, ""},
	} {
		limits, want = append(limits, "{"+c[0]+"}"), append(want, c[1])
	}
	s, asked := setup(t, ok, patient, "failure_mode_deny: true, rate_limits: ["+proxytest.List(limits...)+"]")
	s.Extra, s.Routes = "node: {id: n, cluster: front}", "{match: {prefix: /}, route: {cluster: web}, metadata: {filter_metadata: {n: {k: v}}}}"
	if got := s.Start(t).Get("/?q=a%20b", "X-A: \xff1", "X-A: 2", "X-Hits: NaN"); got.StatusCode != 200 {
		t.Fatalf("got %v", got)
	}
	expect(t, <-asked, "d"+strings.Join(want, ""))
}
