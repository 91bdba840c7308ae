package tlsconf_test

import (
	"errors"
	"os"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

func recorded(t *testing.T, file string) (messages []proto.Message) {
	wire, err := os.ReadFile("../../../../shared/corpus/istio-sidecar/" + file)
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the corpus is absent")
	}
	var response discoveryv3.DiscoveryResponse
	if err = errors.Join(err, proto.Unmarshal(wire, &response)); err != nil {
		t.Fatal(err)
	}
	for _, resource := range response.GetResources() {
		m, err := resource.UnmarshalNew()
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, m)
	}
	return messages
}

func TestIstioSidecar(t *testing.T) {
	var b tlsconf.Builder
	r, up, down := config.NewReport(tlsconf.Fields), 0, 0
	for _, m := range recorded(t, "cds.pb") {
		c := m.(*clusterv3.Cluster)
		sockets := []*corev3.TransportSocket{c.GetTransportSocket()}
		for _, match := range c.GetTransportSocketMatches() {
			sockets = append(sockets, match.GetTransportSocket())
		}
		for _, ts := range sockets {
			up += len(b.Upstream(ts, r.At(c.GetName())).Secrets())
		}
	}
	for _, m := range recorded(t, "lds.pb") {
		for _, chain := range m.(*listenerv3.Listener).GetFilterChains() {
			down += len(tlsconf.NewDownstream(chain.GetTransportSocket(), r.At(chain.GetName())).Secrets())
		}
	}
	if r.Err() != nil || up == 0 || down == 0 {
		t.Errorf("%d upstream and %d downstream secrets, and %v", up, down, r.Err())
	}
}
