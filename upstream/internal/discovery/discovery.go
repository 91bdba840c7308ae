// Package discovery has Envoy's cluster types, apart from EDS, as extensions.
package discovery

import (
	"cmp"
	"net/http"
	"net/netip"
	"time"

	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	compositev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/composite/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// Static builds a cluster of the hosts in its load_assignment.
func Static(x extension.Context, _ config.Report) extension.Source {
	return extension.Listed{Endpoints: x.Endpoints}
}

// Aggregate builds a cluster of other clusters.
func Aggregate(x extension.Context, r config.Report) extension.Source {
	var m aggregatev3.ClusterConfig
	r.Unpack(x.Config, &m)
	return extension.Aggregate{Clusters: m.GetClusters()}
}

// Composite builds a cluster that gives each attempt of a request to the next of some other clusters.
func Composite(x extension.Context, r config.Report) extension.Source {
	var m compositev3.ClusterConfig
	r.Unpack(x.Config, &m)
	source := extension.Aggregate{ByAttempt: true}
	for _, entry := range m.GetClusters() {
		source.Clusters = append(source.Clusters, entry.GetName())
	}
	return source
}

// OriginalDst builds a cluster that sends each request where a header says, or else where it was going.
func OriginalDst(x extension.Context, r config.Report) extension.Source {
	var o originalDst
	m := x.Cluster.GetOriginalDstLbConfig()
	if m.GetUseHttpHeader() {
		o.header = http.CanonicalHeaderKey(cmp.Or(m.GetHttpHeaderName(), "x-envoy-original-dst-host"))
	}
	if port := m.GetUpstreamPortOverride(); port != nil {
		o.port = new(uint16(port.GetValue()))
	}
	return extension.OnDemand{Destination: o.destination, Idle: r.Duration("cleanup_interval", x.Cluster.GetCleanupInterval(), 5*time.Second)}
}

type originalDst struct {
	header string // canonical; empty unless use_http_header
	port   *uint16
}

func (o originalDst) destination(d extension.Demand) (extension.Destination, error) {
	to := extension.Destination{Addr: d.OriginalDst}
	if o.header != "" && d.HTTP != nil && len(d.HTTP.Header[o.header]) > 0 {
		named, err := netip.ParseAddrPort(d.HTTP.Header[o.header][0])
		if err == nil {
			to.Addr = named
		}
		to.Misnamed = err != nil
	}
	if o.port != nil && to.Addr.IsValid() {
		to.Addr = netip.AddrPortFrom(to.Addr.Addr(), *o.port)
	}
	return to, nil
}
