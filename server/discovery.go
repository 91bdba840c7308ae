package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"

	"github.com/hearth/hearth/cds"
	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/server/internal/csds"
	"github.com/hearth/hearth/server/internal/hds"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/upstream"
)

// services is the discovery services that the bootstrap names beside CDS and LDS.
type services struct {
	runtime *layers.Remote
	health  *hds.Delegate // nil without hds_config
}

// resolveSet checks the source of all clusters or all listeners, whose fields start with the prefix. It returns nil for none.
func (s *Server) resolveSet(typ *xdstype.Type, prefix, locator string, cs *corev3.ConfigSource, r config.Report) *source.Ref {
	r = r.At("dynamic_resources")
	switch {
	case locator != "":
		return new(s.env.Sources.ResolveCollection(typ, prefix+"_resources_locator", locator, prefix+"_config", cs, r))
	case cs != nil:
		return new(s.env.Sources.Resolve(cs, r.At(prefix+"_config")))
	}
	return nil
}

// buildServices needs the server's managers. The options are those of its own clusters.
func (s *Server) buildServices(opts upstream.ManagerOptions, r config.Report) {
	s.services.runtime = s.layers.Remote(s.env, s.config.GetLayeredRuntime(), r.At("layered_runtime"))
	if s.config.GetHdsConfig() == nil {
		return
	}
	if conn := s.env.Sources.Conn(s.config.GetHdsConfig(), r.At("hds_config")); conn != nil {
		opts.LocalCluster, opts.ReportsLoad = "", false
		hosts := upstream.NewManager(s.loop, opts)
		s.services.health = &hds.Delegate{
			Conn: conn, Node: s.node, Log: s.opts.Logger, Hosts: hosts, Clusters: cds.NewManager("HDS cluster", s.env, hosts, s.secrets),
		}
	}
}

// start runs on the loop, before start-up begins. HDS holds up nothing. As in Envoy, it begins when the runtime is known.
func (v *services) start(env *warm.Env) {
	v.runtime.Start()
	if v.health == nil {
		return
	}
	env.Require(initmgr.Key{Kind: "HDS"}, initmgr.StaticSecondary, func(c *warm.Candidate) {
		c.Await(initmgr.Wait{Kind: "its turn"}, 0, func(report func(error)) {
			env.Loop.Go(v.health.Run)
			report(nil)
		})
	})
}

// close runs on the loop.
func (v *services) close() {
	if v.health != nil {
		v.health.Clusters.Close()
		v.health.Hosts.Close()
	}
}

// stats runs on the loop.
func (v *services) stats() []stats.Table {
	tables := []stats.Table{v.runtime.Stats()}
	if v.health != nil {
		tables = append(tables, v.health.Stats())
	}
	return tables
}

// dumpOthers describes the resources for which Envoy's dump has no section, or returns nil.
func (s *Server) dumpOthers(endpoints bool) *statusv3.ClientConfig {
	types := []string{xdstype.Runtime.URL, xdstype.VirtualHost.URL}
	if endpoints {
		types = append(types, xdstype.Endpoint.URL)
	}
	all := csds.Describe(s.env.Sources, types...)
	if h := s.services.health; h != nil && h.Dump() != nil {
		all = append(all, h.Dump())
	}
	if all == nil {
		return nil
	}
	return &statusv3.ClientConfig{GenericXdsConfigs: all}
}

// roundTripCluster polls a REST source through a static cluster.
func (s *Server) roundTripCluster(name string, req *http.Request) (*http.Response, error) {
	return s.upstream.Cluster(name).RoundTrip(req)
}

// FetchCluster is [Server.Cluster] for a program that takes only the clusters that it uses. Unless the cluster exists, it asks for
// it by name on the ADS stream, and waits until it is warm, for 5 s at most. Call it for each use, which is cheap: a cluster that
// has not been fetched for an hour is dropped.
func (s *Server) FetchCluster(ctx context.Context, name string) (*upstream.Cluster, error) {
	c, demands := s.Cluster(name), s.clusters.Demands()
	if c.Exists() {
		demands.Touch(name)
		return c, nil
	}
	if s.XDS() == nil {
		return nil, fmt.Errorf("%w, and the bootstrap has no ads_config to ask", c.Err())
	}
	if err := demands.Ask(ctx, source.ADS(), name, warm.DemandTimeout); err != nil {
		return nil, errors.Join(c.Err(), err)
	}
	return c, nil
}

// ClientStatus returns the client status discovery service (CSDS), to register on a gRPC server of one's own. It says of each
// resource, a program's own watches included, whether it is awaited, accepted, rejected or missing. Credentials are masked, but
// it has no authentication. The admin address serves it too.
func (s *Server) ClientStatus() statusv3.ClientStatusDiscoveryServiceServer {
	return csds.Service{Node: s.node, Sources: s.env.Sources}
}
