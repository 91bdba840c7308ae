package server_test

import (
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// unlinkedWithSecret is the configuration of an extension that nothing links, and that names a secret two messages down.
func unlinkedWithSecret(name string) *anypb.Any {
	wire := must(proto.Marshal(parse(new(tlsv3.SdsSecretConfig), "name: %s, sds_config: %s", name, ads("0s"))))
	for _, field := range []protowire.Number{3, 1} {
		wire = protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), wire)
	}
	return &anypb.Any{TypeUrl: "type.googleapis.com/acme.Unlinked", Value: wire}
}

// go-control-plane's cache in ADS mode sends no secret until all are asked for.
func TestSecretsInsideWhatHearthLacksAreAskedFor(t *testing.T) {
	with := func(filter string, port int) *listenerv3.Listener {
		l := httpListener(filter, port)
		own := &listenerv3.Filter{Name: filter, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: unlinkedWithSecret("of-" + filter)}}
		l.FilterChains[0].Filters = append([]*listenerv3.Filter{own}, l.FilterChains[0].Filters...)
		return l
	}
	socket := func() *clusterv3.Cluster {
		c := staticCluster("odd", 1)
		c.TransportSocket = &corev3.TransportSocket{Name: "odd", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: unlinkedWithSecret("of-socket")}}
		return c
	}
	bothVariants(t, func(t *testing.T, r *rig) {
		r.options.SkipFilters = []string{"skipped"}
		r.start(everything)
		r.push(cds, true, socket())
		r.push(lds, true, with("lacking", 8001), with("skipped", 8002))
		names, _ := r.subscription(sds)
		if r.delta {
			same(t, "secrets in delta", 0, len(names))
			return
		}
		same(t, "secrets", []string{"of-lacking", "of-skipped", "of-socket"}, names)
		r.set(cds)
		r.set(lds)
		names, _ = r.subscription(sds)
		same(t, "secrets once nothing names them", 0, len(names))
	})
}
