package localratelimit_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/localratelimit"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	typeName = "filters.http.local_ratelimit.v3.LocalRateLimit"
	enabled  = "filter_enabled: {default_value: {numerator: 100}}"
	enforced = enabled + ", filter_enforced: {default_value: {numerator: 100}}"
)

// bucket gains a token in an hour.
func bucket(size int) string {
	return fmt.Sprintf("token_bucket: {max_tokens: %d, fill_interval: 3600s}", size)
}

func setup(fields ...string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{localratelimit.Definition(), localratelimit.NetworkDefinition()},
		Filters:     proxytest.Filter("limit", typeName, proxytest.List("stat_prefix: p", proxytest.List(fields...))),
		Web:         func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "web", r.Header.Get("X-Over")) },
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// outcomes sends a request for each target, and gives "+" for each that is served and "-" for each that is limited.
func outcomes(p *proxytest.Proxy, targets string) (all string) {
	for target := range strings.FieldsSeq(targets) {
		all += map[int]string{200: "+", 429: "-"}[p.Get(target).StatusCode]
	}
	return all
}

func TestTheBucketRunsOut(t *testing.T) {
	p := setup(enforced, bucket(2), "enable_x_ratelimit_headers: DRAFT_VERSION_03, enable_retry_after_header: true",
		`response_headers_to_add: [{header: {key: x-own, value: "1"}}]`).Start(t)
	quota := func(a proxytest.Answer) string {
		return fmt.Sprint(a, a.Header["X-Ratelimit-Limit"], a.Header["X-Ratelimit-Remaining"], a.Header["X-Own"], len(a.Header.Get("Retry-After")))
	}
	expect(t, quota(p.Get("/")), "200 web [2] [1] [] 0")
	expect(t, quota(p.Get("/")), "200 web [2] [0] [] 0")
	expect(t, quota(p.Get("/")), "429 local_rate_limited [2] [0] [1] 4")
	for name, want := range map[string]int{"enabled": 3, "ok": 2, "rate_limited": 1, "enforced": 1} {
		p.Counts("p.http_local_rate_limit."+name, want)
	}
}

func TestItLimitsOnlyIfEnabledAndEnforced(t *testing.T) {
	const mark = `request_headers_to_add_when_not_enforced: [{header: {key: x-over, value: "!"}}]`
	for fields, want := range map[string]string{"": "200 web", enabled: "200 web!", enforced + ", status: {code: 503}": "503 local_rate_limited"} {
		expect(t, setup(bucket(0), mark, fields).Start(t).Get("/").String(), want)
	}
}

func TestEachLevelHasItsOwnBucket(t *testing.T) {
	own := func(size int) string {
		return "typed_per_filter_config: {limit: " + proxytest.Typed(typeName, proxytest.List("stat_prefix: r", enforced, bucket(size))) + "}"
	}
	s := setup()
	s.Host = own(2)
	s.Routes = "{match: {path: /own}, route: {cluster: web}, " + own(1) + "}, {match: {path: /a}, route: {cluster: web, rate_limits: [{actions: [{remote_address: {}}]}]}}," +
		"{match: {path: /b}, route: {cluster: web}}"
	expect(t, outcomes(s.Start(t), "/own /own /a /b /a /b"), "+-++--")
}

func TestDescriptors(t *testing.T) {
	const limits = "rate_limits: [{actions: [{query_parameters: {query_parameter_name: u, descriptor_key: u}}]}]"
	descriptors := fmt.Sprintf("descriptors: [{entries: [{key: u}], %s}, {entries: [{key: u, value: vip}], %s}, {entries: [{key: u, value: trial}], shadow_mode: true, %s}]",
		bucket(1), bucket(2), bucket(0))
	for _, c := range []struct{ fields, host, targets, want string }{
		{limits + ", " + bucket(99), "", "/?u=a /?u=a /?u=b /?u=vip /?u=vip /?u=vip /?u=trial /", "+-+++-++"},
		{bucket(99), limits, "/?u=a /?u=a /?u=b", "+-+"},
		{bucket(99) + ", stage: 1", limits, "/?u=a /?u=a", "++"},
		{bucket(1), limits, "/?u=a /?u=b /?u=trial", "+--"},
		{bucket(1) + ", always_consume_default_token_bucket: false", limits, "/?u=a /?u=b / /", "+++-"},
		{bucket(99) + ", max_dynamic_descriptors: 2", limits, "/?u=a /?u=b /?u=a /?u=c /?u=a /?u=b", "++-+-+"},
	} {
		s := setup(enforced, descriptors, c.fields)
		s.Host = c.host
		expect(t, outcomes(s.Start(t), c.targets), c.want)
	}
}

func TestHitsAddend(t *testing.T) {
	p := setup(enforced, "descriptors: [{entries: [{key: generic_key, value: v}], "+bucket(5)+"}]",
		`rate_limits: [{actions: [{generic_key: {descriptor_value: v}}], hits_addend: {format: "%REQ(x-cost)%"}}]`).Start(t)
	var got []int
	for _, cost := range []string{"6", "3", "3", "2", "1"} {
		got = append(got, p.Get("/", "X-Cost: "+cost).StatusCode)
	}
	expect(t, fmt.Sprint(got), "[429 200 429 200 429]")
}

func TestABucketForEachConnection(t *testing.T) {
	p := setup(enforced, bucket(1), "local_rate_limit_per_downstream_connection: true").Start(t)
	expect(t, outcomes(p, "/ /"), "+-")
	p.Client.CloseIdleConnections()
	expect(t, outcomes(p, "/ /"), "+-")
}

func TestTheNetworkFilter(t *testing.T) {
	for key, want := range map[string]string{"": "++++-", "share_key: k": "++---"} {
		limit := proxytest.Filter("limit", "filters.network.local_ratelimit.v3.LocalRateLimit", proxytest.List("stat_prefix: tcp", bucket(4), key))
		s := setup()
		s.Network = proxytest.List(limit, limit)
		p, got := s.Start(t), ""
		for range 5 {
			resp, err := p.Client.Head("http://" + p.Addr)
			if err != nil {
				got += "-"
				continue
			}
			got += "+"
			resp.Body.Close()
			p.Client.CloseIdleConnections()
		}
		expect(t, got, want)
		p.Counts("local_rate_limit.tcp.rate_limited", strings.Count(want, "-"))
	}
}

func TestBadConfigurationNamesItsField(t *testing.T) {
	twice := "{entries: [{key: k, value: v}], " + bucket(1) + "}"
	for fields, want := range map[string]string{
		"token_bucket: {max_tokens: 1, fill_interval: 0.01s}": "token_bucket.fill_interval: must be at least 50ms",
		"descriptors: [" + twice + ", " + twice + "]":         "descriptors[1].entries: repeat",
		"local_cluster_rate_limit: {}":                        "local_cluster_rate_limit",
	} {
		if _, err := setup(fields).Try(t); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), ` (in "front")`, ""), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
