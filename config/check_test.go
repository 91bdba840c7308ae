package config

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

func encoded(tb testing.TB, m proto.Message, text string) []byte {
	tb.Helper()
	if err := protoyaml.Unmarshal("", []byte(text), m); err != nil {
		tb.Fatal(err)
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		tb.Fatal(err)
	}
	return wire
}

// summary lists what was rejected, then what was ignored.
func summary(r Report) (lines []string) {
	for _, f := range r.all.rejected {
		lines = append(lines, f.Error())
	}
	for _, f := range r.Ignored() {
		lines = append(lines, "ignored "+f.Path)
	}
	return lines
}

func TestCheck(t *testing.T) {
	fields := &Fields{Rules: []Rule{
		{Message: "envoy.config.cluster.v3.Cluster", Works: "name load_assignment connect_timeout", Ignored: "filters outlier_detection",
			OffOnly: "max_requests_per_connection respect_dns_ttl"},
		{Message: "envoy.config.endpoint.v3.ClusterLoadAssignment", Works: "cluster_name endpoints named_endpoints"},
		{Message: "envoy.config.endpoint.v3.LocalityLbEndpoints", Ignored: "priority"},
	}}
	y := func(text string) string { return string(encoded(t, new(clusterv3.Cluster), text)) }
	const cluster = ": unsupported: envoy.config.cluster.v3.Cluster."
	apart := protowire.AppendBytes([]byte("\x8a\x02"), []byte("\x12\x00"+"\x0a\x01a"+"\x12\x02\x28\x01"))
	for _, c := range []struct {
		name, wire string
		want       []string
	}{
		{"works", y("{name: a, connect_timeout: 1s}"), nil},
		{"unlisted", y("{type: STATIC, health_checks: [{}, {}]}"), []string{"at.health_checks" + cluster + "health_checks", "at.type" + cluster + "type"}},
		{"ignored whole", y("{filters: [{name: a}, {}], outlier_detection: {interval: 1s}}"), []string{"ignored at.outlier_detection", "ignored at.filters"}},
		{"off", y("max_requests_per_connection: 0"), []string{"ignored at.max_requests_per_connection"}},
		{"on", y("respect_dns_ttl: true"), []string{"at.respect_dns_ttl" + cluster + "respect_dns_ttl"}},
		{"explicit default", "\x30\x00", nil},
		{"in a list", y("load_assignment: {endpoints: [{}, {priority: 1}]}"), []string{"ignored at.load_assignment.endpoints[1].priority"}},
		{"in a list that is split", string(apart), []string{"ignored at.load_assignment.endpoints[1].priority"}},
		{"in a map", y("load_assignment: {named_endpoints: {a.b: {hostname: c}}}"),
			[]string{"at.load_assignment.named_endpoints[a.b].hostname: unsupported: envoy.config.endpoint.v3.Endpoint.hostname"}},
		{"unknown number", "\xf8\x7f\x01", []string{"ignored at"}},
		{"malformed", "\x8a\x02\x01\xff", []string{"at.load_assignment: not a valid envoy.config.endpoint.v3.ClusterLoadAssignment"}},
	} {
		r := NewReport(fields)
		r.At("at").checkWire(new(clusterv3.Cluster).ProtoReflect().Descriptor(), []byte(c.wire))
		if diff := cmp.Diff(c.want, summary(r)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	fields := &Fields{Rules: []Rule{{Message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate", Works: "not_match", Ignored: "any_match"}}}
	m := &listenerv3.ListenerFilterChainMatchPredicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_AnyMatch{AnyMatch: true}}
	for depth := 0; depth <= maxDepth+1; depth++ {
		r := NewReport(fields)
		if r.Check(m); (r.Err() != nil) != (depth > maxDepth) || depth <= maxDepth && len(r.Ignored()) != 1 {
			t.Fatalf("depth %d: %v", depth, summary(r))
		}
		m = &listenerv3.ListenerFilterChainMatchPredicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_NotMatch{NotMatch: m}}
	}
}

func TestValidatePaths(t *testing.T) {
	var c clusterv3.Cluster
	encoded(t, &c, `{name: a, connect_timeout: 0s, outlier_detection: {enforcing_consecutive_5xx: 101}, http2_protocol_options: {max_concurrent_streams: 0},
		load_assignment: {cluster_name: a, endpoints: [{}, {priority: 999}], named_endpoints: {Key_A: {address: {}}}}}`)
	r := NewReport()
	if r.Validate(&c) {
		t.Fatal("valid")
	}
	causes := map[string]string{}
	for _, f := range r.all.rejected {
		causes[f.Path] = f.Err.Error()
	}
	const oneof = "load_assignment.named_endpoints[Key_A].address.address"
	want := []string{"connect_timeout", "http2_protocol_options.max_concurrent_streams", "load_assignment.endpoints[1].priority",
		oneof, "outlier_detection.enforcing_consecutive_5xx"}
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(causes))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if !strings.Contains(causes[oneof], "one of socket_address, pipe") || errors.Is(r.Err(), errors.ErrUnsupported) {
		t.Error(r.Err())
	}
}

func anyOf(t *testing.T, text string) *anypb.Any {
	a := new(anypb.Any)
	encoded(t, a, text)
	return a
}

const pipeURL = "x/envoy.config.core.v3.Pipe"

func TestUnpack(t *testing.T) {
	for text, want := range map[string]string{
		"{'@type': " + pipeURL + ", path: a}": "",
		"{'@type': x/xds.type.v3.TypedStruct, type_url: " + pipeURL + ", value: {path: a, mode: '1'}}": "",
		"{'@type': x/udpa.type.v1.TypedStruct, type_url: " + pipeURL + ", value: {path: a}}":           "",
		"{'@type': x/xds.type.v3.TypedStruct, type_url: " + pipeURL + ", value: {pth: a}}":             "value.pth: unknown field",
		"{'@type': x/xds.type.v3.TypedStruct, value: {path: a}}":                                       "got no valid type URL",
		"{'@type': x/a.B}": "got a.B, want envoy.config.core.v3.Pipe",
		"{}":               "path: value length must be at least 1",
	} {
		r, pipe := NewReport(), new(corev3.Pipe)
		ok := r.Unpack(anyOf(t, text), pipe)
		if want == "" && (!ok || r.Err() != nil || pipe.GetPath() != "a") || want != "" && (ok || !strings.HasPrefix(r.Err().Error(), want)) {
			t.Errorf("%s: got %v, %v, %v", text, pipe, ok, r.Err())
		}
	}
}

func TestSkip(t *testing.T) {
	fields := &Fields{Skippable: []Skippable{
		{Message: "a.Stats"},
		{Message: "a.Limit", Numbers: map[string]protowire.Number{"rate_limit": 7, "rate_limit.percent": 2},
			Inert: func(wire []byte) bool { limit, _ := lastValue(wire, 7); return len(limit) == 0 }},
		{Message: "a.Fault", Inert: func(wire []byte) bool { return len(wire) == 0 }},
		{Message: "envoy.config.core.v3.Pipe", Inert: func(wire []byte) bool { path, _ := lastValue(wire, 1); return path == nil }},
	}}
	wrapped := func(url, value string) *anypb.Any {
		return anyOf(t, "{'@type': x/udpa.type.v1.TypedStruct, type_url: "+url+", value: "+value+"}")
	}
	for name, c := range map[string]struct {
		config *anypb.Any
		want   bool
	}{
		"nil":                 {nil, false},
		"unlisted":            {&anypb.Any{TypeUrl: "x/a.Auth"}, false},
		"always":              {wrapped("x/a.Stats", "{a: b}"), true},
		"empty bytes":         {&anypb.Any{TypeUrl: "x/a.Fault"}, true},
		"configured bytes":    {&anypb.Any{TypeUrl: "x/a.Fault", Value: []byte{0x12, 0}}, false},
		"empty in a file":     {anyOf(t, "{'@type': x/a.Fault, abort: null}"), true},
		"configured in file":  {anyOf(t, "{'@type': x/a.Fault, abort: {}}"), false},
		"empty struct":        {wrapped("x/a.Fault", "{}"), true},
		"configured struct":   {wrapped("x/a.Fault", "{abort: {http_status: 503}}"), false},
		"numbered and zero":   {anyOf(t, "{'@type': x/a.Limit, other: 1, rate_limit: {percent: 0, kbps: 5}}"), true},
		"numbered and set":    {wrapped("x/a.Limit", "{rateLimit: {percent: '5'}}"), false},
		"numbered and odd":    {wrapped("x/a.Limit", "{rate_limit: {percent: [0]}}"), false},
		"linked and harmless": {wrapped(pipeURL, "{mode: 1}"), true},
		"linked and active":   {wrapped(pipeURL, "{path: a}"), false},
		"linked and mistyped": {wrapped(pipeURL, "{pth: a}"), false},
	} {
		r := NewReport(fields)
		got := r.Index("filters", 2).Skip("f", c.config, false)
		if got != c.want || errors.Is(r.Err(), errors.ErrUnsupported) == got || got && r.Ignored()[0].Path != "filters[2]" {
			t.Errorf("%s: got %v, %v", name, got, summary(r))
		}
	}
}

func TestFailKeepsNestedPaths(t *testing.T) {
	inner, outer := NewReport(), NewReport()
	outer.Fail("a", inner.Err())
	inner.Unsupported("c", "feature")
	inner.Invalid("", "wrong")
	outer.At("a").Index("b", 1).Fail("", inner.Err())
	if want := "a.b[1].c: unsupported: feature; a.b[1]: wrong"; outer.Err().Error() != want || !errors.Is(outer.Err(), errors.ErrUnsupported) {
		t.Errorf("got %v, want %s", outer.Err(), want)
	}
}

// No encoding gets a rejected field past the check.
func FuzzCheckWire(f *testing.F) {
	f.Add(encoded(f, new(endpointv3.ClusterLoadAssignment), "{cluster_name: a, endpoints: {lb_endpoints: {endpoint_name: b}}, named_endpoints: {c: {}}}"))
	fields := &Fields{Rules: []Rule{
		{Message: "envoy.config.endpoint.v3.ClusterLoadAssignment", Works: "cluster_name endpoints named_endpoints"},
		{Message: "envoy.config.endpoint.v3.LocalityLbEndpoints", Works: "lb_endpoints metadata", Ignored: "proximity"},
	}}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var m endpointv3.ClusterLoadAssignment
		direct, decoded := NewReport(fields), NewReport(fields)
		direct.checkWire(m.ProtoReflect().Descriptor(), wire)
		if proto.Unmarshal(wire, &m) != nil {
			return
		}
		if decoded.Check(&m); decoded.Err() != nil && direct.Err() == nil {
			t.Errorf("the bytes pass, but their message does not: %v", decoded.Err())
		}
	})
}
