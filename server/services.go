package server

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/cds"
	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/server/internal/service"
	"github.com/hearth/hearth/upstream"
)

// Service is a part of a server that a program links only if it puts the value in [Options.Services]. Packages hds, csds and
// profiles each have one. A value suits any number of servers.
type Service service.Sealed

// services is what runs beside CDS and LDS.
type services struct {
	linked  service.Set
	runtime *layers.Remote
	health  service.HDS  // nil without hds_config, or if it is not linked
	status  service.CSDS // nil if it is not linked
}

func (v *services) link(list []Service) {
	for _, s := range list {
		v.linked.Add(service.Sealed(s))
	}
}

// buildServices needs the server's managers. The options are those of its own clusters.
func (s *Server) buildServices(opts upstream.ManagerOptions, r config.Report) {
	v := &s.services
	v.runtime = s.layers.Remote(s.env, s.config.GetLayeredRuntime(), r.At("layered_runtime"))
	if v.linked.CSDS != nil {
		v.status = v.linked.CSDS(parts.Of(s))
	}
	if s.config.GetHdsConfig() == nil {
		return
	}
	if v.linked.HDS == nil {
		r.Ignore("hds_config", "HDS has no effect: "+service.Missing("hds"))
		return
	}
	if conn := s.env.Sources.Conn(s.config.GetHdsConfig(), r.At("hds_config")); conn != nil {
		opts.LocalCluster, opts.ReportsLoad = "", false
		hosts := upstream.NewManager(s.loop, opts)
		v.health = v.linked.HDS(service.HDSOptions{
			Conn: conn, Node: s.node, Log: s.opts.Logger, Hosts: hosts, Clusters: cds.NewManager("HDS cluster", s.env, hosts, s.secrets),
		})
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
		v.health.Close()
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

// dump describes the resources for which Envoy's dump has no section, or returns nil.
func (v *services) dump(endpoints bool) proto.Message {
	var resources, checks proto.Message
	if v.status != nil {
		types := []string{xdstype.Runtime.URL, xdstype.VirtualHost.URL}
		if endpoints {
			types = append(types, xdstype.Endpoint.URL)
		}
		resources = v.status.Dump(types...)
	}
	if v.health != nil {
		checks = v.health.Dump()
	}
	if resources != nil && checks != nil {
		proto.Merge(resources, checks)
	}
	return cmp.Or(resources, checks)
}
