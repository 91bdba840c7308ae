package server

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/server/internal/admin"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/server/internal/statsconfig"
)

const re2 = "envoy.extensions.regex_engines.v3.GoogleRE2"

// check judges all of the bootstrap but its static resources, which their builders judge.
func (s *Server) check(r config.Report) {
	static := s.config.StaticResources
	s.config.StaticResources = nil
	r.Check(s.config)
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

// startsDrained reports whether the directory of flags has the file with which a server starts out failing its health check.
func (s *Server) startsDrained() bool {
	_, err := os.Stat(filepath.Join(s.config.GetFlagsPath(), "drain"))
	return s.config.GetFlagsPath() != "" && err == nil
}
