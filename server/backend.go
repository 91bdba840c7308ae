package server

import (
	"context"
	"iter"
	"runtime"
	"slices"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/launcher"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server/internal/admin"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/upstream"
)

// backend shows a server to the admin interface. Each snapshot is taken on the loop and rendered off it.
type backend struct{ s *Server }

func (b backend) State() adminv3.ServerInfo_State {
	switch {
	case b.s.draining.Load() || b.s.unhealthy.Load() && b.s.live():
		return adminv3.ServerInfo_DRAINING
	case b.s.live():
		return adminv3.ServerInfo_LIVE
	case b.s.env.Phase() >= initmgr.FirstLDS:
		return adminv3.ServerInfo_INITIALIZING
	default:
		return adminv3.ServerInfo_PRE_INITIALIZING
	}
}

func (b backend) uptime() time.Duration {
	if at := b.s.startedAt.Load(); at != nil {
		return time.Since(*at).Truncate(time.Second)
	}
	return 0
}

func (b backend) Info() *adminv3.ServerInfo {
	uptime, level := durationpb.New(b.uptime()), ""
	if b.s.opts.LogLevel != nil {
		level = launcher.LevelName(b.s.opts.LogLevel.Level())
	}
	return &adminv3.ServerInfo{
		Version: launcher.EnvoyVersion(), State: b.State(), Node: b.s.node,
		UptimeCurrentEpoch: uptime, UptimeAllEpochs: uptime, HotRestartVersion: "disabled",
		CommandLineOptions: &adminv3.CommandLineOptions{
			ServiceNode: b.s.node.GetId(), ServiceCluster: b.s.node.GetCluster(), ServiceZone: b.s.node.GetLocality().GetZone(),
			Concurrency: uint32(runtime.GOMAXPROCS(0)), AdminAddressPath: b.s.opts.AdminAddressPath, DisableHotRestart: true,
			DrainTime: durationpb.New(b.s.opts.DrainTime), DrainStrategy: adminv3.CommandLineOptions_Immediate, LogLevel: level,
		},
	}
}

func (b backend) Progress() (p warm.Progress) {
	b.s.loop.Do(func() { p = b.s.env.Progress() })
	return p
}

func (b backend) StatsView() *stats.View { return b.s.statsView }

func (b backend) Failures() []lds.Failure { return b.s.listeners.Failures() }

func (b backend) InPanic(cluster string) bool { return b.s.upstream.Cluster(cluster).InPanic() }

func (b backend) Runtime() *layers.Stack { return b.s.layers }

func (b backend) Streams() []source.Status { return b.s.env.Sources.Status() }

func (b backend) Hosts(cluster string) []upstream.HostStatus { return b.s.upstream.Peek(cluster) }

func (b backend) HostStatuses(cluster string) iter.Seq2[*upstream.Host, *adminv3.HostStatus] {
	return b.s.upstream.HostStatuses(cluster)
}

// ClusterStatuses visits the loop for a few clusters at a time, so that a large page does not hold up updates.
func (b backend) ClusterStatuses(names []string) iter.Seq[*adminv3.ClusterStatus] {
	return func(yield func(*adminv3.ClusterStatus) bool) {
		for chunk := range slices.Chunk(names, 64) {
			var statuses []*adminv3.ClusterStatus
			b.s.loop.Do(func() {
				for _, name := range chunk {
					statuses = append(statuses, b.s.clusters.Status(name))
				}
			})
			for _, status := range statuses {
				if status != nil && !yield(status) {
					return
				}
			}
		}
	}
}

func (b backend) Listeners() *adminv3.Listeners {
	listeners := new(adminv3.Listeners)
	b.s.loop.Do(func() { listeners = b.s.listeners.Listeners() })
	return listeners
}

func (b backend) Dump(endpoints bool) admin.Dump {
	d := admin.Dump{Bootstrap: &adminv3.BootstrapConfigDump{Bootstrap: b.s.config}}
	if at := b.s.startedAt.Load(); at != nil {
		d.Bootstrap.LastUpdated = warm.Timestamp(*at)
	}
	b.s.loop.Do(func() {
		d.Clusters, d.Listeners, d.Routes, d.Secrets = b.s.clusters.Dump(), b.s.listeners.ListenersDump(), b.s.listeners.RoutesDump(), b.s.secrets.Dump()
		d.Extensions, d.Scopes = b.s.listeners.ExtensionsDump(), b.s.listeners.ScopesDump()
		if endpoints {
			d.Endpoints = b.s.clusters.DumpEndpoints()
		}
	})
	d.Others = b.s.services.dump(endpoints)
	if d.Endpoints != nil {
		for _, c := range b.s.config.GetStaticResources().GetClusters() {
			if packed, err := anypb.New(c.GetLoadAssignment()); err == nil && c.GetLoadAssignment() != nil {
				d.Endpoints.StaticEndpointConfigs = append(d.Endpoints.StaticEndpointConfigs, &adminv3.EndpointsConfigDump_StaticEndpointConfig{EndpointConfig: packed})
			}
		}
	}
	return d
}

func (b backend) SetHealthy(healthy bool) {
	b.s.loop.Do(func() {
		b.s.unhealthy.Store(!healthy)
		b.s.listeners.SetHealthy(healthy)
	})
}

func (b backend) Drain(opts lds.DrainOptions) { b.s.loop.Do(func() { b.s.listeners.Drain(opts) }) }

func (b backend) Clusters() []string { return b.s.Clusters() }

func (b backend) ReopenLogs() error { return b.s.ReopenLogs() }

func (b backend) Explain(ctx context.Context, q lds.Question) (lds.Explanation, error) {
	return b.s.Explain(ctx, q)
}
