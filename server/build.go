package server

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/cds"
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/eds"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/launcher"
	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream"
)

// New checks a bootstrap and builds its static resources. It touches no network: [Server.Start] does. The faults of a
// bad bootstrap come as a join of [*FieldError] values. A server that New returns must be closed.
func New(boot *Bootstrap, opts Options) (*Server, error) {
	s, ignored, err := build(boot, opts, false)
	if err != nil {
		return nil, err
	}
	for _, e := range boot.unknown {
		s.opts.Logger.Warn("a field of the bootstrap is unknown", "error", e)
	}
	s.env.Ignored.Note("bootstrap", "", ignored)
	return s, nil
}

// Validate returns the error that [New] would, and lists the fields that have no effect. It creates no file and touches
// no network.
func Validate(boot *Bootstrap, opts Options) (ignored []*FieldError, err error) {
	opts.Logger = slog.New(slog.DiscardHandler)
	s, findings, err := build(boot, opts, true)
	if err == nil {
		s.Close()
	}
	if boot != nil {
		ignored = slices.Concat(boot.unknown, boot.locate(findings))
	}
	return ignored, err
}

func build(boot *Bootstrap, opts Options, validating bool) (*Server, config.Findings, error) {
	if boot == nil || boot.Config == nil {
		return nil, nil, errors.New("the bootstrap is empty")
	}
	opts = opts.withDefaults()
	env := &config.Env{SkipFilters: opts.SkipFilters, Runtime: new(config.Runtime), Stats: new(stats.Registry), Logger: opts.Logger}
	r := env.NewReport(Fields)
	s := &Server{
		config: proto.CloneOf(boot.Config), opts: opts, loop: loop.New(),
		running: make(chan struct{}), settled: make(chan struct{}), closed: make(chan struct{}),
	}
	s.env = warm.NewEnv(s.loop, s.opts.Logger, r)
	s.secrets = sds.New(s.env)
	env.WatchFiles = s.secrets.WatchFiles
	s.env.Rewrite, s.env.SocketGrace = opts.Rewrite, max(opts.SocketGrace, 0)
	s.services.link(opts.Services)
	s.check(r)
	s.buildManagers(r, validating)
	s.buildStatic(r.At("static_resources"))
	if findings, failed := errors.AsType[config.Findings](r.Err()); failed {
		s.Close()
		return nil, r.Ignored(), join(boot.locate(findings))
	}
	return s, r.Ignored(), nil
}

func (s *Server) buildManagers(r config.Report, validating bool) {
	s.node = proto.CloneOf(cmp.Or(s.config.GetNode(), new(corev3.Node)))
	if s.node.GetUserAgentName() == "" {
		s.node.UserAgentName, s.node.UserAgentVersionType = "hearth", &corev3.Node_UserAgentVersion{UserAgentVersion: launcher.Version()}
	}
	manager, dynamic := s.config.GetClusterManager(), s.config.GetDynamicResources()
	s.eventLogs = logfile.NewSet(s.opts.Logger, r.Stats())
	outlierLog := manager.GetOutlierDetection().GetEventLogPath()
	if outlierLog != "" && !validating {
		r.Fail("cluster_manager.outlier_detection.event_log_path", s.eventLogs.Open(outlierLog))
	}
	clusterOptions := upstream.ManagerOptions{
		Logger: s.opts.Logger, Dial: s.opts.Dial, Resolve: s.opts.Resolve, EDS: eds.Discovery(), ReportsLoad: manager.GetLoadStatsConfig() != nil,
		Extensions: upstream.Extensions{
			Discovery: maps.Clone(s.opts.Discovery), Policies: maps.Clone(s.opts.Policies), Checkers: maps.Clone(s.opts.Checkers),
			ProtocolOptions: maps.Clone(s.opts.ProtocolOptions),
		},
		Locality: s.node.GetLocality(), LocalCluster: manager.GetLocalClusterName(),
		OnAttempt: s.opts.OnAttempt, Stats: r.Stats(), EventLogs: s.eventLogs, OutlierLog: outlierLog,
	}
	clusterOptions.ReadDefaults(s.config, r)
	if s.opts.FetchClusters {
		clusterOptions.Fetch = s.askForCluster
	}
	s.upstream = upstream.NewManager(s.loop, clusterOptions)
	s.env.Sources = source.New(source.Options{
		Node: s.node, ADS: dynamic.GetAdsConfig(), Clusters: s.config.GetStaticResources().GetClusters(),
		DialCluster: s.dialCluster, RoundTrip: s.roundTripCluster, Dial: s.opts.Dial, Logger: s.opts.Logger, Gate: s.env.Hold,
		MaxStreamAge: s.opts.XDSMaxStreamAge, CacheDir: s.opts.XDSCacheDir, MaxResponseSize: s.opts.XDSMaxResponseSize,
	}, r.At("dynamic_resources.ads_config"))
	s.env.Sources.AddAuthorities(s.config.GetConfigSources(), s.config.GetDefaultConfigSource(), r)
	s.cdsSource = s.resolveSet(xdstype.Cluster, "cds", dynamic.GetCdsResourcesLocator(), dynamic.GetCdsConfig(), r)
	s.ldsSource = s.resolveSet(xdstype.Listener, "lds", dynamic.GetLdsResourcesLocator(), dynamic.GetLdsConfig(), r)
	if api := manager.GetLoadStatsConfig(); api != nil {
		s.loadReports = s.env.Sources.Conn(api, r.At("cluster_manager.load_stats_config"))
	}

	s.clusters = cds.NewManager("cluster", s.env, s.upstream, s.secrets)
	s.buildServices(clusterOptions, r)
	s.listeners = lds.NewManager(s.env, s.secrets, lds.ManagerOptions{
		Cluster: s.upstream.Cluster, ClusterExists: s.clusters.Has, ClusterDemands: s.clusters.Demands(), Node: s.node, Filters: s.opts.Filters,
		DrainTime: s.opts.DrainTime, Bind: s.opts.Bind, Validating: validating,
		ClustersFixed: s.opts.NoOwnClusters && s.config.GetDynamicResources() == nil,
	})
	s.listeners.SetOverload(s.config.GetOverloadManager(), r.At("overload_manager"))
	s.holder = parts.Hold(parts.Parts{Node: s.node, Sources: s.env.Sources, Listeners: s.listeners})
}

func (s *Server) buildStatic(r config.Report) {
	static := cmp.Or(s.config.GetStaticResources(), new(bootstrapv3.Bootstrap_StaticResources))
	for i, secret := range static.GetSecrets() {
		s.secrets.AddStatic(secret, r.Index("secrets", i))
	}
	for i, c := range static.GetClusters() {
		s.clusters.AddStatic(c, r.Index("clusters", i))
	}
	for i, l := range static.GetListeners() {
		s.listeners.AddStatic(l, r.Index("listeners", i))
	}
}
