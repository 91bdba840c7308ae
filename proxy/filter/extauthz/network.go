package extauthz

import (
	"context"
	"sync/atomic"

	networkv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/ext_authz/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/stream"
)

const networkNamespace = "envoy.filters.network.ext_authz"

// NetworkDefinition returns the network filter. Where Envoy waits for the client's first bytes, it asks at once, so
// that a client who is denied does not see a backend's greeting.
func NetworkDefinition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(networkv3.ExtAuthz)), Fields: networkFields, Denies: true, Network: buildNetwork}
}

type networkAuthz struct {
	disclosure
	service  grpcService
	gate     *match.Metadata
	failOpen bool
	log      *callout.FailureLog

	total, ok, denied, failed, failedOpen, closed, disabled *atomic.Uint64
	active                                                  *atomic.Int64
}

func buildNetwork(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	r, cfg, next := fc.Report, new(networkv3.ExtAuthz), fc.Next()
	if !r.Unpack(typed, cfg) {
		return func(context.Context, *lds.Conn) {}, nil
	}
	callout.CheckVersion(cfg.GetTransportApiVersion(), r)
	counter := func(name string) *atomic.Uint64 { return fc.Counter("ext_authz", cfg.GetStatPrefix(), name) }
	n := &networkAuthz{
		disclosure: newDisclosure(cfg, fc.Node()), failOpen: cfg.GetFailureModeAllow(),
		service: grpcService{callout.NewGRPC(cfg.GetGrpcService(), defaultTimeout, fc.Cluster, r.At("grpc_service"))},
		log:     callout.NewFailureLog(fc.Logger, "an authorization check failed"),
		total:   counter("total"), ok: counter("ok"), denied: counter("denied"), failed: counter("error"),
		failedOpen: counter("failure_mode_allowed"), closed: counter("cx_closed"), disabled: counter("disabled"),
		active: fc.Gauge("ext_authz", cfg.GetStatPrefix(), "active"),
	}
	if cfg.GetFilterEnabledMetadata() != nil {
		n.gate = new(match.NewMetadata(cfg.GetFilterEnabledMetadata(), r.At("filter_enabled_metadata")))
	}
	fc.Explain(n.explain)
	return func(ctx context.Context, conn *lds.Conn) {
		if !n.admit(ctx, conn) {
			n.closed.Add(1)
			fc.NoteDenial(conn, "ext_authz_denied")
			return
		}
		next(ctx, conn)
	}, nil
}

func (n *networkAuthz) admit(ctx context.Context, conn *lds.Conn) bool {
	if n.gate != nil && !n.gate.Match(conn.Metadata) {
		n.disabled.Add(1)
		return true
	}
	n.total.Add(1)
	n.active.Add(1)
	info := stream.NewInfo(conn)
	v := n.service.ask(ctx, info, n.attributes(info))
	n.active.Add(-1)
	ingest(info, networkNamespace, v.metadata)
	conn.Metadata = info.Metadata
	switch {
	case ctx.Err() != nil:
		return false
	case v.outcome == allowed:
		n.ok.Add(1)
		return true
	case v.outcome == denied:
		n.denied.Add(1)
		return false
	}
	n.log.Note(v.err)
	n.failed.Add(1)
	if !n.failOpen || v.outcome != failed {
		return false
	}
	n.failedOpen.Add(1)
	return true
}
