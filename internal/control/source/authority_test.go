package source_test

import (
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

func TestAuthorityChoosesTheSource(t *testing.T) {
	via := func(cluster, authorities string) *corev3.ConfigSource {
		return parse(t, new(corev3.ConfigSource),
			"{authorities: [%s], api_config_source: {api_type: AGGREGATED_GRPC, grpc_services: [{envoy_grpc: {cluster_name: %s}}]}}", authorities, cluster)
	}
	opts := source.Options{Clusters: []*clusterv3.Cluster{{Name: "peer"}, {Name: "first"}, {Name: "second"}, {Name: "default"}}}
	s, r := newSet(t, opts, ""), config.NewReport()
	s.AddAuthorities([]*corev3.ConfigSource{via("first", "{name: a}"), via("second", "{name: a}, {name: b}")}, via("default", ""), r)
	for _, c := range []struct {
		name string
		peer *corev3.ConfigSource
		want string
	}{
		{"opaque", via("peer", "{name: a}"), "peer"},
		{"xdstp://a/T/x", via("peer", "{name: a}"), "peer"},
		{"xdstp://a/T/x", via("peer", ""), "first"},
		{"xdstp://b/T/x", nil, "second"},
		{"xdstp://c/T/x", via("peer", ""), "peer"},
		{"xdstp://c/T/x", via("peer", "{name: a}"), "default"},
		{"xdstp://c/T/x", nil, "default"},
	} {
		got, _, _ := strings.Cut(s.ResolveFor(c.name, c.peer, r).Key(), "#")
		equal(t, c.name, got, "grpc:"+c.want)
	}
	check(t, r.Err())

	bare := newSet(t, opts, "")
	for locator, want := range map[string]string{
		"xdstp://c/envoy.config.cluster.v3.Cluster/*":           `no source has the authority "c"`,
		"xdstp://c/envoy.config.listener.v3.Listener/*":         "must be envoy.config.cluster.v3.Cluster",
		"xdstp://c/envoy.config.cluster.v3.ClusterCollection/x": "unsupported: a list collection",
		"clusters/*": "is not of the form",
	} {
		r := config.NewReport()
		bare.ResolveCollection(xdstype.Cluster, "locator", locator, "source", nil, r)
		mentions(t, r.Err(), want)
	}
}
