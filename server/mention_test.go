package server_test

import (
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/bubble"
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

func TestSecretsInListenerFiltersAndRouteTablesAreAskedFor(t *testing.T) {
	with := func(filter string, port int) *listenerv3.Listener {
		l := httpListener(filter, port)
		l.ListenerFilters = []*listenerv3.ListenerFilter{{
			Name: filter, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: unlinkedWithSecret("of-" + filter)},
		}}
		return l
	}
	table := func(name, secret string) *routev3.RouteConfiguration {
		table := routes(name, "web")
		table.VirtualHosts[0].TypedPerFilterConfig = map[string]*anypb.Any{"odd": unlinkedWithSecret(secret)}
		return table
	}
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.options.SkipFilters = []string{"skipped"}
		r.start(everything)
		r.set(cds)
		want := func(secrets ...string) {
			t.Helper()
			names, _ := r.subscription(sds)
			same(t, "secrets", strings.Join(secrets, " "), strings.Join(names, " "))
		}
		r.push(lds, true, with("lacking", 8001), with("skipped", 8002))
		want("of-lacking", "of-skipped")
		r.push(rds, true, table("lacking", "a"), table("skipped", "b"))
		want("a", "b", "of-lacking", "of-skipped")
		r.push(rds, true, routes("lacking", "web"), table("skipped", "c"))
		want("c", "of-lacking", "of-skipped")
		r.set(lds)
		pass(time.Hour) // a chain follows its route table while it drains
		want()
	})
}

func TestWhatADiscoveredFilterNamesIsAskedFor(t *testing.T) {
	lacking := func(secret string) string {
		return `{name: odd, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/acme.Unlinked,
			value: {login: {name: other, key: {name: ` + secret + `, sdsConfig: {ads: {}}}}}}},`
	}
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.boot(listenersOnly, "")
		want := func(typeURL, names string) {
			t.Helper()
			got, _ := r.subscription(typeURL)
			same(t, typeURL, names, strings.Join(got, " "))
		}
		r.set(lds, front(discovered(managerType, "")))
		mentions(t, r.push(ecds, true, liveFilter(manager(fromRDS("first"), lacking("a")))), "unsupported")
		want(sds, "a")
		want(rds, "first")
		r.push(ecds, true, liveFilter(manager(fromRDS("second"), lacking("b"))))
		want(sds, "b")
		want(rds, "second")

		closed := front(discovered(managerType, ""))
		closed.UdpListenerConfig = new(listenerv3.UdpListenerConfig)
		mentions(t, r.push(lds, true, closed), "unsupported")
		pass(time.Hour)
		want(sds, "b")
		r.set(lds)
		pass(time.Hour)
		want(sds, "")
		want(rds, "")
	})
}
