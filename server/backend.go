package server

import (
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
type backend struct{ *Server }

func (b backend) State() adminv3.ServerInfo_State {
	switch {
	case b.draining.Load() || b.unhealthy.Load() && b.live():
		return adminv3.ServerInfo_DRAINING
	case b.live():
		return adminv3.ServerInfo_LIVE
	case b.env.Phase() >= initmgr.FirstLDS:
		return adminv3.ServerInfo_INITIALIZING
	default:
		return adminv3.ServerInfo_PRE_INITIALIZING
	}
}

func (b backend) uptime() time.Duration {
	if at := b.startedAt.Load(); at != nil {
		return time.Since(*at).Truncate(time.Second)
	}
	return 0
}

func (b backend) Info() *adminv3.ServerInfo {
	uptime, level := durationpb.New(b.uptime()), ""
	if b.opts.LogLevel != nil {
		level = launcher.LevelName(b.opts.LogLevel.Level())
	}
	return &adminv3.ServerInfo{
		Version: launcher.EnvoyVersion(), State: b.State(), Node: b.node,
		UptimeCurrentEpoch: uptime, UptimeAllEpochs: uptime, HotRestartVersion: "disabled",
		CommandLineOptions: &adminv3.CommandLineOptions{
			ServiceNode: b.node.GetId(), ServiceCluster: b.node.GetCluster(), ServiceZone: b.node.GetLocality().GetZone(),
			Concurrency: uint32(runtime.GOMAXPROCS(0)), AdminAddressPath: b.opts.AdminAddressPath, DisableHotRestart: true,
			DrainTime: durationpb.New(b.opts.DrainTime), DrainStrategy: adminv3.CommandLineOptions_Immediate, LogLevel: level,
		},
	}
}

func (b backend) Progress() (p warm.Progress) {
	b.loop.Do(func() { p = b.env.Progress() })
	return p
}

func (b backend) StatsView() *stats.View { return b.statsView }

func (b backend) Failures() []lds.Failure { return b.listeners.Failures() }

func (b backend) InPanic(cluster string) bool { return b.upstream.Cluster(cluster).InPanic() }

func (b backend) Runtime() *layers.Stack { return b.layers }

func (b backend) Streams() []source.Status { return b.env.Sources.Status() }

func (b backend) Hosts(cluster string) []upstream.HostStatus { return b.upstream.Peek(cluster) }

func (b backend) HostStatuses(cluster string) iter.Seq2[*upstream.Host, *adminv3.HostStatus] {
	return b.upstream.HostStatuses(cluster)
}

// ClusterStatuses visits the loop for a few clusters at a time, so that a large page does not hold up updates.
func (b backend) ClusterStatuses(names []string) iter.Seq[*adminv3.ClusterStatus] {
	return func(yield func(*adminv3.ClusterStatus) bool) {
		for chunk := range slices.Chunk(names, 64) {
			var statuses []*adminv3.ClusterStatus
			b.loop.Do(func() {
				for _, name := range chunk {
					statuses = append(statuses, b.clusters.Status(name))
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
	b.loop.Do(func() { listeners = b.listeners.Listeners() })
	return listeners
}

func (b backend) Dump(endpoints bool) admin.Dump {
	d := admin.Dump{Bootstrap: &adminv3.BootstrapConfigDump{Bootstrap: b.config}}
	if at := b.startedAt.Load(); at != nil {
		d.Bootstrap.LastUpdated = warm.Timestamp(*at)
	}
	b.loop.Do(func() {
		d.Clusters, d.Listeners, d.Routes, d.Secrets = b.clusters.Dump(), b.listeners.ListenersDump(), b.listeners.RoutesDump(), b.secrets.Dump()
		d.Extensions, d.Scopes = b.listeners.ExtensionsDump(), b.listeners.ScopesDump()
		if endpoints {
			d.Endpoints = b.clusters.DumpEndpoints()
		}
	})
	d.Others = b.services.dump(endpoints)
	if d.Endpoints != nil {
		for _, c := range b.config.GetStaticResources().GetClusters() {
			if packed, err := anypb.New(c.GetLoadAssignment()); err == nil && c.GetLoadAssignment() != nil {
				d.Endpoints.StaticEndpointConfigs = append(d.Endpoints.StaticEndpointConfigs, &adminv3.EndpointsConfigDump_StaticEndpointConfig{EndpointConfig: packed})
			}
		}
	}
	return d
}

func (b backend) SetHealthy(healthy bool) {
	b.loop.Do(func() {
		b.unhealthy.Store(!healthy)
		b.listeners.SetHealthy(healthy)
	})
}

func (b backend) Drain(opts lds.DrainOptions) { b.loop.Do(func() { b.listeners.Drain(opts) }) }
