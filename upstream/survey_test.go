package upstream

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"
)

func TestSurveyAgreesWithPicks(t *testing.T) {
	const down = "health_status: UNHEALTHY"
	labelled := func(version string) string {
		return "metadata: {filter_metadata: {envoy.lb: {version: " + version + "}}}"
	}
	asking := func(version string) Hint {
		return Hint{Subset: NewSubset(&structpb.Struct{Fields: map[string]*structpb.Value{"version": structpb.NewStringValue(version)}})}
	}
	subsets := func(fields string) string {
		return "lb_subset_config: {subset_selectors: [{keys: [version]}], " + fields + "}"
	}
	versions := hosts(at(a, labelled("v1")), at(b, labelled("v2")), at(c, labelled("v2"), down))
	for name, test := range map[string]struct {
		fields, endpoints string
		hint              Hint
		loads             string
		eligible          []string
	}{
		"one priority is enough": {"", groups(group("", at(a)), group("priority: 1", at(b))), Hint{}, "100 0", []string{a}},
		"load spills over":       {"", groups(group("", at(a), at(b, down)), group("priority: 1", at(c))), Hint{}, "70 30", []string{a, c}},
		"panic":                  {"", hosts(at(a, down), at(b, down), at(c)), Hint{}, "100!", []string{a, b, c}},
		"panic that fails":       {"common_lb_config: {zone_aware_lb_config: {fail_traffic_on_panic: true}}", hosts(at(a, down)), Hint{}, "100!", nil},
		"no subsets":             {"", versions, asking("v1"), "100", []string{a, b}},
		"a subset":               {subsets(""), versions, asking("v2"), "100", []string{b}},
		"no fallback":            {subsets(""), versions, asking("v3"), "", nil},
		"any endpoint":           {subsets("fallback_policy: ANY_ENDPOINT"), versions, asking("v3"), "100", []string{a, b}},
		"the default subset":     {subsets("fallback_policy: DEFAULT_SUBSET, default_subset: {version: v1}"), versions, Hint{}, "100", []string{a}},
		"a named host":           {"", versions, Hint{Override: &Override{Address: netip.MustParseAddrPort(b + ":80")}}, "", []string{b}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, ManagerOptions{})
			r.assign(r.serve("web", eds, test.fields), test.endpoints)
			var loads, eligible, picked []string
			found := r.Survey("web", test.hint).Sources[0]
			for _, p := range found.Priorities {
				loads = append(loads, fmt.Sprint(p.Load, map[bool]string{true: "!"}[p.Panic]))
			}
			for _, h := range found.Hosts {
				if h.Eligible {
					eligible = append(eligible, ipOf(h.Host))
				}
			}
			wantEqual(t, "loads", strings.Join(loads, " "), test.loads)
			wantEqual(t, "eligible hosts", eligible, test.eligible)
			r.wantStats("web", counts{"lb_healthy_panic": 0, "lb_subsets_selected": 0, "lb_subsets_fallback": 0, "lb_subsets_created": 0})

			for range 300 {
				if p, err := r.Cluster("web").Pick(test.hint); err == nil {
					picked = append(picked, ipOf(p.Host()))
					p.Done(Result{})
				}
			}
			slices.Sort(picked)
			wantEqual(t, "picked hosts", slices.Compact(picked), test.eligible)
		})
	}
}

func TestSurveyOfAnAggregate(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	near := r.serve("near", static(at(a), at(b, "health_status: UNHEALTHY")))
	r.serve("far", static(at(c)))
	r.serve("both", `lb_policy: CLUSTER_PROVIDED, cluster_type: {name: aggregate, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [near, gone, far]}}`)
	members := func() (got []string) {
		for _, s := range r.Survey("both", Hint{}).Sources {
			got = append(got, fmt.Sprint(s.Name, " ", s.Priorities[0].Load, " ", s.Hosts[0].Eligible))
		}
		return got
	}
	wantEqual(t, "members", members(), []string{"near 70 true", "far 30 true"})

	r.loop.Do(func() { near.Bar(errors.New("its update adds TLS")) })
	r.wantPicks("both", c)
	wantEqual(t, "members beside a closed one", members(), []string{"far 100 true"})
}

func TestPanicInASubsetIsNoticed(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		r.serve("web", static(at(a, "health_status: UNHEALTHY")), "lb_subset_config: {subset_selectors: [{keys: [version]}], fallback_policy: ANY_ENDPOINT}")
		r.wantPicks("web", a)
		pass(0)
		wantEqual(t, "panic", r.Cluster("web").InPanic(), true)
	})
}

func TestPanicInASubsetThatIsFirstUsedLaterIsNoticed(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		const label = "metadata: {filter_metadata: {envoy.lb: {version: %s}}}"
		r.serve("web", static(at(a, fmt.Sprintf(label, "v1")), at(b, fmt.Sprintf(label, "v1")), at(c, fmt.Sprintf(label, "v2"), "health_status: UNHEALTHY")),
			"lb_subset_config: {subset_selectors: [{keys: [version]}]}")
		for _, version := range []string{"v1", "v2"} {
			p, err := r.Cluster("web").Pick(Hint{Subset: NewSubset(&structpb.Struct{Fields: map[string]*structpb.Value{"version": structpb.NewStringValue(version)}})})
			must(t, err)
			p.Done(Result{})
			pass(0)
			wantEqual(t, "panic after a pick of "+version, r.Cluster("web").InPanic(), version == "v2")
		}
	})
}
