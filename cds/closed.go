package cds

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/protoeq"
	"github.com/hearth/hearth/upstream"
)

// BuildClosed builds only the transport sockets of a cluster that is too large. If they are too, the result has no version.
func (d driver) BuildClosed(name string, wire []byte, r config.Report) *cluster {
	sockets, cfg := protoeq.Only(message, wire, "transport_socket", "transport_socket_matches"), new(clusterv3.Cluster)
	quiet := r.Fork()
	if !quiet.CheckSize(message, sockets) || proto.Unmarshal(sockets, cfg) != nil {
		return new(cluster)
	}
	cfg.Name = name
	if !quiet.Validate(cfg) {
		return new(cluster)
	}
	version, _ := d.manager.upstream.Build(cfg, nil, quiet)
	return &cluster{Version: version}
}

// Review bars the serving version while an update that protects more of what is sent is overdue or withheld.
func (driver) Review(p *warm.Pair[*cluster]) []config.Closed {
	if p.Active == nil {
		return nil
	}
	cause := unguarded(p)
	p.Active.Value.Bar(cause)
	if cause == nil {
		return nil
	}
	return []config.Closed{{Part: "the whole cluster", Cause: config.Finding{Err: cause}}}
}

// unguarded says why the active version must not serve, or returns nil.
func unguarded(p *warm.Pair[*cluster]) error {
	serving := p.Active.Value.Version
	if p.Overdue {
		if guard := p.Warming.Value.AddedGuard(serving); guard != "" {
			return fmt.Errorf("its update adds %s, and %w", guard, warm.ErrOverdue)
		}
	}
	w := p.Withheld
	if w == nil {
		return nil
	}
	var update *upstream.Version
	if w.Value != nil {
		update = w.Value.Version
	}
	switch guard := update.AddedGuard(serving); {
	case guard == "":
		return nil
	case update == nil:
		return fmt.Errorf("its update may add %s, and %w", guard, w.Reason())
	default:
		return fmt.Errorf("its update adds %s, and %w", guard, w.Reason())
	}
}
