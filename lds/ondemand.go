package lds

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/upstream"
)

// ClusterFetcher makes sure of a cluster. If that does not exist, it asks the control plane for it by name and waits until it
// is warm. Call it for each use, since a cluster that goes unused for an hour is dropped again. The error says why there is
// none: the control plane lacks it, it was rejected, the timeout has passed, or too many names are being asked for.
type ClusterFetcher func(context.Context, *upstream.Cluster) error

// OnDemandClusters checks a source of clusters, which is in a field below r, and the timeout beside it. Unset, that is 5 s. It may
// be called at any time.
func (fc *FilterContext) OnDemandClusters(r Report, field string, cfg *corev3.ConfigSource, timeout *durationpb.Duration) ClusterFetcher {
	demands, from := managerOf(fc).config.ClusterDemands, managerOf(fc).env.Sources.Resolve(cfg, r.At(field))
	limit := max(r.Duration("timeout", timeout, warm.DemandTimeout), 1)
	if demands == nil {
		r.Unsupported(field, "on-demand CDS without a cluster manager")
	}
	return func(ctx context.Context, c *upstream.Cluster) error {
		if c.Exists() {
			demands.Touch(c.Name())
			return nil
		}
		return demands.Ask(ctx, from, c.Name(), limit)
	}
}

// Fetch asks for a listener by name on the ADS stream, unless that has been done, and waits until it is active. It suits any goroutine.
func (m *Manager) Fetch(ctx context.Context, name string) error {
	return m.demands.Ask(ctx, source.ADS(), name, source.ADS().Timeout)
}
