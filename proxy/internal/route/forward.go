package route

import (
	"cmp"
	"errors"
	"math"
	"math/bits"
	"net/http"
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Forward sends requests to a cluster.
type Forward struct {
	Timeouts
	Retry        *RetryPolicy // nil if there is none
	Follow       *Follow      // nil if there is none
	Hedge        bool         // an attempt that outlasts per_try_timeout goes on beside the next
	Hash         *upstream.HashPolicy
	Mirrors      []Mirror
	Upgrades     map[string]bool // by lower-case type; overrides the connection manager
	Terminate    bool            // a CONNECT request's bytes go to the cluster as they are
	NotFound     int             // the status if the cluster does not exist
	HighPriority bool

	AutoHost, AppendForwardedHost         bool
	AttemptsInRequest, AttemptsInResponse bool
	TimeoutRetryHeader                    bool

	targets      setting.Weighted[*Target]
	runtime      *config.Runtime // set if it can override the weights
	weightHeader match.Name      // holds the number that chooses among targets
	weightByHash bool
	rewritePath  func(*stream.Info) string // "" leaves it
	rewriteHost  func(*stream.Info) string
}

// Target is a cluster of a route, and what goes with it.
type Target struct {
	Destination
	setting.Subset
	Edits Edits
	Chain int

	host      string // host_rewrite_literal of a weighted cluster
	weight    uint32
	weightKey string // in the runtime
}

// Destination names a cluster, outright or through a request header.
type Destination struct {
	fixed  *upstream.Cluster
	header match.Name
	lookup func(name string) *upstream.Cluster
}

func (l level) newDestination(r config.Report, name, header string) Destination {
	switch {
	case (name == "") == (header == ""):
		r.Fail("", errors.New("needs either a cluster's name or cluster_header"))
	case name != "":
		l.checkCluster(r, name)
		return Destination{fixed: l.Cluster(name)}
	}
	return Destination{header: match.NewName(header), lookup: l.Cluster}
}

// Cluster returns the cluster for a request.
func (d *Destination) Cluster(req *match.Head) *upstream.Cluster {
	if d.fixed != nil {
		return d.fixed
	}
	return d.lookup(req.First(d.header))
}

var notFoundStatus = map[routev3.RouteAction_ClusterNotFoundResponseCode]int{
	routev3.RouteAction_SERVICE_UNAVAILABLE:   http.StatusServiceUnavailable,
	routev3.RouteAction_NOT_FOUND:             http.StatusNotFound,
	routev3.RouteAction_INTERNAL_SERVER_ERROR: http.StatusInternalServerError,
}

func (l level) newForward(r config.Report, cfg *routev3.RouteAction, path pathMatch) *Forward {
	hash, err := upstream.NewHashPolicy(cfg.GetHashPolicy())
	r.Fail("", err)
	f := &Forward{
		Timeouts:            newTimeouts(r, cfg),
		Retry:               newRetryPolicy(r.At("retry_policy"), cfg.GetRetryPolicy(), l.retry),
		Follow:              newFollow(r, cfg),
		Hedge:               cmp.Or(cfg.GetHedgePolicy(), l.host.GetHedgePolicy()).GetHedgeOnPerTryTimeout(),
		Hash:                hash,
		Mirrors:             l.newMirrors(r, cfg.GetRequestMirrorPolicies()),
		NotFound:            notFoundStatus[cfg.GetClusterNotFoundResponseCode()],
		HighPriority:        cfg.GetPriority() != 0,
		AutoHost:            cfg.GetAutoHostRewrite().GetValue(),
		AppendForwardedHost: cfg.GetAppendXForwardedHost(),
		AttemptsInRequest:   l.host.GetIncludeRequestAttemptCount(),
		AttemptsInResponse:  l.host.GetIncludeAttemptCountInResponse(),
		TimeoutRetryHeader:  l.host.GetIncludeIsTimeoutRetryHeader(),
		rewritePath:         l.newPathRewrite(r, cfg, path),
		rewriteHost:         newHostRewrite(r, cfg),
	}
	for i, upgrade := range cfg.GetUpgradeConfigs() {
		f.Upgrades = AddUpgrade(r.Index("upgrade_configs", i), f.Upgrades, upgrade)
		if upgrade.GetConnectConfig() != nil {
			if match.Lower(upgrade.GetUpgradeType()) != Connect {
				r.Index("upgrade_configs", i).Unsupported("connect_config", "terminating an upgrade other than CONNECT")
			}
			f.Terminate = true
		}
	}
	switch specifier := cfg.GetClusterSpecifier().(type) {
	case *routev3.RouteAction_WeightedClusters:
		l.addWeighted(r.At("weighted_clusters"), f, cfg, specifier.WeightedClusters)
	case *routev3.RouteAction_Cluster, *routev3.RouteAction_ClusterHeader:
		f.targets.Add(1, &Target{
			Destination: l.newDestination(r, cfg.GetCluster(), cfg.GetClusterHeader()),
			Subset:      setting.NewSubset(cfg.GetMetadataMatch()), Edits: l.edits, Chain: l.chain,
		})
	}
	return f
}

func (l level) addWeighted(r config.Report, f *Forward, action *routev3.RouteAction, cfg *routev3.WeightedCluster) {
	f.weightHeader, f.weightByHash = match.NewName(cfg.GetHeaderName()), cfg.GetUseHashPolicy().GetValue()
	if cfg.GetRuntimeKeyPrefix() != "" {
		f.runtime = r.Runtime()
	}
	for i, cluster := range cfg.GetClusters() {
		r := r.Index("clusters", i)
		l := l.below(r, cluster, filter.Level{Kind: filter.WeightedCluster})
		f.targets.Add(cluster.GetWeight().GetValue(), &Target{
			Destination: l.newDestination(r, cluster.GetName(), cluster.GetClusterHeader()),
			Subset:      setting.NewSubset(action.GetMetadataMatch(), cluster.GetMetadataMatch()),
			Edits:       l.edits, Chain: l.chain, host: literalHost(r, cluster.GetHostRewriteLiteral()),
			weight: cluster.GetWeight().GetValue(), weightKey: cfg.GetRuntimeKeyPrefix() + "." + cluster.GetName(),
		})
	}
	if total := f.targets.Total(); total == 0 || total > math.MaxUint32 {
		r.Fail("clusters", errors.New("the weights must add up to between 1 and 4294967295"))
	}
}

// Target chooses among the route's clusters.
func (f *Forward) Target(q Query) *Target {
	targets := &f.targets
	if f.runtime != nil {
		targets = f.runtimeTargets()
	}
	return targets.At(f.draw(q))
}

// runtimeTargets has the weights that the runtime gives, unless those are all 0.
func (f *Forward) runtimeTargets() *setting.Weighted[*Target] {
	targets := new(setting.Weighted[*Target])
	for _, t := range f.targets.Items() {
		targets.Add(uint32(min(f.runtime.Uint(t.weightKey, uint64(t.weight)), math.MaxUint32)), t)
	}
	if targets.Total() == 0 {
		return &f.targets
	}
	return targets
}

// draw returns the number that chooses among weights.
func (f *Forward) draw(q Query) uint64 {
	if f.weightByHash {
		if hash, ok, _ := Hash(f.Hash, q.Info, nil); ok {
			return hash
		}
	} else if f.weightHeader != "" {
		value, _ := q.Head.Get(f.weightHeader)
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			return n
		}
	}
	return bits.RotateLeft64(q.Random, 32)
}
