package server

import (
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/server/internal/admin"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/server/internal/statsconfig"
)

const re2 = "envoy.extensions.regex_engines.v3.GoogleRE2"

// check judges all of the bootstrap but its static resources, which their builders judge.
func (s *Server) check(r config.Report) {
	static, health := s.config.StaticResources, s.config.HdsConfig
	s.config.StaticResources = nil
	if s.services.linked.HDS == nil { // the field is then ignored whole, whatever it asks for
		s.config.HdsConfig = nil
	}
	r.Check(s.config)
	s.config.HdsConfig = health
	r.Validate(s.config)
	s.config.StaticResources = static

	for i, e := range s.config.GetBootstrapExtensions() {
		r.Index("bootstrap_extensions", i).Skip(e.GetName(), e.GetTypedConfig(), false)
	}
	manager := s.config.GetClusterManager()
	if local := manager.GetLocalClusterName(); local != "" && !slices.Contains(names(static.GetClusters()), local) {
		r.Invalid("cluster_manager.local_cluster_name", "there is no static cluster named %q", local)
	}
	if engine := s.config.GetDefaultRegexEngine(); engine != nil && config.TypeName(engine.GetTypedConfig()) != re2 {
		r.UnsupportedExtension("default_regex_engine", engine.GetName(), config.TypeName(engine.GetTypedConfig()))
	}
	s.layers = layers.New(s.config.GetLayeredRuntime(), s.config.GetNode().GetCluster(), r.At("layered_runtime"))
	s.statsView = statsconfig.New(s.config.GetStatsConfig(), r.At("stats_config"))
	s.admin = admin.NewServer(s.config.GetAdmin(), r.At("admin"))
}
