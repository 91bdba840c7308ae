package pool

import (
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

func TestDurationJitterIsIgnoredOnlyOnACluster(t *testing.T) {
	common := &corev3.HttpProtocolOptions{MaxConnectionDurationJitter: &typev3.Percent{Value: 10}}
	r := config.NewReport(httpio.Fields)
	r.Check(common)
	if ignored := r.Ignored(); len(ignored) != 0 {
		t.Errorf("the rules that a listener shares ignore %v", ignored)
	}
	ParseOptions(&clusterv3.Cluster{CommonHttpProtocolOptions: common}, r)
	if ignored := r.Ignored(); len(ignored) != 1 {
		t.Errorf("a cluster ignores %v, want the jitter", ignored)
	}
}
