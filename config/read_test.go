package config

import (
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestDuration(t *testing.T) {
	r := NewReport()
	got := [2]time.Duration{r.Duration("a", nil, time.Second), r.Duration("b", &durationpb.Duration{Seconds: 1 << 38}, 0)}
	if got != [2]time.Duration{time.Second, Forever} || r.Err() != nil {
		t.Errorf("got %v, %v", got, r.Err())
	}
	if d := r.Duration("c", durationpb.New(-time.Second), 0); d != 0 || r.Err() == nil || r.Err().Error() != "c: -1s is negative" {
		t.Errorf("got %v, %v", d, r.Err())
	}
}

func TestCIDR(t *testing.T) {
	for _, c := range []struct {
		address string
		bits    uint32
		want    string
	}{{"10.1.2.3", 8, "10.0.0.0/8"}, {"10.1.2.3", 100, "10.1.2.3/32"}, {"::1", 0, "::/0"}, {"10.1", 8, "invalid Prefix"}} {
		r := NewReport()
		got := r.CIDR(&corev3.CidrRange{AddressPrefix: c.address, PrefixLen: wrapperspb.UInt32(c.bits)})
		if got.String() != c.want || got.IsValid() != (r.Err() == nil) {
			t.Errorf("%s/%d: got %v, %v", c.address, c.bits, got, r.Err())
		}
	}
}

func TestRuntime(t *testing.T) {
	layer, rt := new(structpb.Struct), new(Runtime)
	encoded(t, layer, `{a: {b: 25, "no": false}, text: " 7 ", half: 0.5, word: abc, many: 1000, share: {numerator: 3, denominator: TEN_THOUSAND}}`)
	rt.Set(RuntimeKeys(layer))
	type reading struct {
		whole  uint64
		number float64
		flag   bool
		chance Chance
	}
	unset := reading{9, 9, true, 9}
	for key, want := range map[string]reading{
		"a.b": {25, 25, true, 250_000}, "a.no": {9, 9, false, 9}, "text": {7, 7, true, 70_000}, "half": {0, 0.5, true, 9},
		"many": {1000, 1000, true, Always}, "share": {9, 9, true, 300}, "word": unset, "a": unset, "": unset,
	} {
		if got := (reading{rt.Uint(key, 9), rt.Float(key, 9), rt.Bool(key, true), rt.Chance(key, 9)}); got != want {
			t.Errorf("%q: got %v, want %v", key, got, want)
		}
	}
}

func TestRulesJoinWithoutChangingNarrowerReports(t *testing.T) {
	const cluster = "envoy.config.cluster.v3.Cluster"
	base := NewReport(&Fields{Rules: []Rule{{Message: cluster, Ignored: "name"}}})
	wider := base.Fork().With(&Fields{Rules: []Rule{{Message: cluster, Works: "name alt_stat_name"}}})
	c := &clusterv3.Cluster{Name: "a", AltStatName: "b"}
	wider.Check(c)
	base.Check(c)
	if len(summary(wider)) != 0 || len(summary(base)) != 2 {
		t.Errorf("joined: %v; narrower: %v", summary(wider), summary(base))
	}
}

func TestNestingLimitHoldsInsideMetadata(t *testing.T) {
	for _, rule := range []Rule{{Works: "metadata"}, {Ignored: "metadata"}} {
		rule.Message = "envoy.config.cluster.v3.Cluster"
		fields := &Fields{Rules: []Rule{rule}}
		for levels, fits := range map[int]bool{30: true, 34: false, 2000: false} {
			nested := new(structpb.Struct)
			for range levels {
				nested = &structpb.Struct{Fields: map[string]*structpb.Value{"a": structpb.NewStructValue(nested)}}
			}
			r := NewReport(fields)
			r.Check(&clusterv3.Cluster{Metadata: &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{"a": nested}}})
			if (r.Err() == nil) != fits {
				t.Errorf("%d levels under %v: %v", levels, rule, r.Err())
			}
		}
	}
}
