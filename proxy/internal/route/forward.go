package route

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// Forward sends requests to a cluster.
type Forward struct {
	Timeouts
	Retry        *RetryPolicy // nil if there is none
	Hash         *upstream.HashPolicy
	Mirrors      []Mirror
	Upgrades     map[string]bool // by lower-case type; overrides the connection manager
	BufferLimit  int64           // bytes of body kept for retries and mirrors
	NotFound     int             // the status if the cluster does not exist
	HighPriority bool

	AutoHost, AppendForwardedHost         bool
	AttemptsInRequest, AttemptsInResponse bool
	TimeoutRetryHeader                    bool

	targets      setting.Weighted[*Target]
	weightHeader stream.Name // holds the number that chooses among targets
	weightByHash bool
	rewritePath  func(*stream.Info) string // "" leaves it
	rewriteHost  func(*stream.Info) string
}

// Target is a cluster of a route, and what goes with it.
type Target struct {
	Destination
	Subset *upstream.Subset
	Edits  Edits
	Chain  *chain.Chain

	host string // host_rewrite_literal of a weighted cluster
}

// Destination names a cluster, outright or through a request header.
type Destination struct {
	fixed  *upstream.Cluster
	header stream.Name
	lookup func(name string) *upstream.Cluster
}

func (l level) newDestination(r lds.Report, name, header string) Destination {
	switch {
	case (name == "") == (header == ""):
		r.Fail("", errors.New("needs either a cluster's name or cluster_header"))
	case name != "":
		return Destination{fixed: l.env.Cluster(name)}
	}
	return Destination{header: stream.NewName(header), lookup: l.env.Cluster}
}

// Cluster returns the cluster for a request.
func (d *Destination) Cluster(req *stream.Head) *upstream.Cluster {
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

func (l level) newForward(r lds.Report, cfg *routev3.RouteAction, path pathMatch) *Forward {
	l.env.Chain = l.env.Chain.WithLegacyCORS(r, cfg.GetCors())
	hash, err := upstream.NewHashPolicy(cfg.GetHashPolicy())
	r.Fail("", err)
	f := &Forward{
		Timeouts:            newTimeouts(r, cfg),
		Retry:               newRetryPolicy(r.At("retry_policy"), cfg.GetRetryPolicy(), l.retry),
		Hash:                hash,
		Mirrors:             l.newMirrors(r, cfg.GetRequestMirrorPolicies()),
		BufferLimit:         l.bufferLimit,
		NotFound:            notFoundStatus[cfg.GetClusterNotFoundResponseCode()],
		HighPriority:        cfg.GetPriority() != 0,
		AutoHost:            cfg.GetAutoHostRewrite().GetValue(),
		AppendForwardedHost: cfg.GetAppendXForwardedHost(),
		AttemptsInRequest:   l.host.GetIncludeRequestAttemptCount(),
		AttemptsInResponse:  l.host.GetIncludeAttemptCountInResponse(),
		TimeoutRetryHeader:  l.host.GetIncludeIsTimeoutRetryHeader(),
		rewritePath:         newPathRewrite(r, cfg, path),
		rewriteHost:         newHostRewrite(r, cfg),
	}
	for i, upgrade := range cfg.GetUpgradeConfigs() {
		f.Upgrades = AddUpgrade(r.Index("upgrade_configs", i), f.Upgrades, upgrade)
	}
	switch specifier := cfg.GetClusterSpecifier().(type) {
	case *routev3.RouteAction_WeightedClusters:
		l.addWeighted(r.At("weighted_clusters"), f, cfg, specifier.WeightedClusters)
	case *routev3.RouteAction_Cluster, *routev3.RouteAction_ClusterHeader:
		f.targets.Add(1, &Target{
			Destination: l.newDestination(r, cfg.GetCluster(), cfg.GetClusterHeader()),
			Subset:      setting.Subset(cfg.GetMetadataMatch()), Edits: l.edits, Chain: l.env.Chain,
		})
	}
	return f
}

func (l level) addWeighted(r lds.Report, f *Forward, action *routev3.RouteAction, cfg *routev3.WeightedCluster) {
	f.weightHeader, f.weightByHash = stream.NewName(cfg.GetHeaderName()), cfg.GetUseHashPolicy().GetValue()
	for i, cluster := range cfg.GetClusters() {
		r := r.Index("clusters", i)
		l := l.below(r, cluster)
		f.targets.Add(cluster.GetWeight().GetValue(), &Target{
			Destination: l.newDestination(r, cluster.GetName(), cluster.GetClusterHeader()),
			Subset:      setting.Subset(action.GetMetadataMatch(), cluster.GetMetadataMatch()),
			Edits:       l.edits, Chain: l.env.Chain, host: literalHost(r, cluster.GetHostRewriteLiteral()),
		})
	}
	if total := f.targets.Total(); total == 0 || total > math.MaxUint32 {
		r.Fail("clusters", errors.New("the weights must add up to between 1 and 4294967295"))
	}
}

// Target chooses among the route's clusters.
func (f *Forward) Target(info *stream.Info) *Target {
	if f.weightByHash {
		if hash, ok, _ := Hash(f.Hash, info, nil); ok {
			return f.targets.At(hash)
		}
	} else if f.weightHeader != "" {
		value, _ := info.Request.Get(f.weightHeader)
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			return f.targets.At(n)
		}
	}
	return f.targets.At(rand.Uint64())
}

func newPathRewrite(r lds.Report, cfg *routev3.RouteAction, path pathMatch) func(*stream.Info) string {
	prefix, regex := cfg.GetPrefixRewrite(), matcher.Rewrite(r.At("regex_rewrite"), cfg.GetRegexRewrite())
	rewrite := path.newRewrite(prefix, regex)
	if prefix != "" && regex != nil || rewrite != nil && cfg.GetPathRewrite() != "" {
		r.Fail("", errors.New("only one of prefix_rewrite, regex_rewrite and path_rewrite may be set"))
	}
	if rewrite != nil {
		return func(info *stream.Info) string { return rooted(rewrite(info.Request.Path)) }
	}
	if cfg.GetPathRewrite() == "" {
		return nil
	}
	format := headerFormat(r.At("path_rewrite"), cfg.GetPathRewrite())
	return func(info *stream.Info) string {
		rewritten := format.String(info)
		if rewritten == "" {
			return ""
		}
		_, query := urlpath.Split(info.Request.Path)
		return rooted(rewritten) + query
	}
}

func newHostRewrite(r lds.Report, cfg *routev3.RouteAction) func(*stream.Info) string {
	switch s := cfg.GetHostRewriteSpecifier().(type) {
	case *routev3.RouteAction_HostRewriteLiteral:
		host := literalHost(r, s.HostRewriteLiteral)
		return func(*stream.Info) string { return host }
	case *routev3.RouteAction_HostRewriteHeader:
		name := stream.NewName(s.HostRewriteHeader)
		return func(info *stream.Info) string { return info.Request.First(name) }
	case *routev3.RouteAction_HostRewritePathRegex:
		rewrite := matcher.Rewrite(r.At("host_rewrite_path_regex"), s.HostRewritePathRegex)
		return func(info *stream.Info) string {
			path, _ := urlpath.Split(info.Request.Path)
			return rewrite(path)
		}
	case *routev3.RouteAction_HostRewrite:
		return headerFormat(r.At("host_rewrite"), s.HostRewrite).String
	}
	return nil
}

// literalHost rejects a host_rewrite_literal that no request could carry.
func literalHost(r lds.Report, host string) string {
	if !httpguts.ValidHostHeader(host) {
		r.Fail("host_rewrite_literal", fmt.Errorf("%q is not a valid host", host))
	}
	return host
}

// Rewrite returns the authority and target that the request has upstream.
func (f *Forward) Rewrite(t *Target, info *stream.Info) (host, path string) {
	if host = t.host; host == "" && f.rewriteHost != nil {
		host = f.rewriteHost(info)
	}
	if f.rewritePath != nil {
		path = f.rewritePath(info)
	}
	return cmp.Or(host, info.Request.Host), cmp.Or(path, info.Request.Path)
}

// Mirror sends a copy of some requests to another cluster.
type Mirror struct {
	Destination
	Chance setting.Chance

	host   string
	suffix bool
}

// newMirrors returns a level's mirrors, which replace the inherited ones.
func (l level) newMirrors(r lds.Report, configs []*routev3.RouteAction_RequestMirrorPolicy) []Mirror {
	if len(configs) == 0 {
		return l.mirrors
	}
	mirrors := make([]Mirror, len(configs))
	for i, c := range configs {
		r := r.Index("request_mirror_policies", i)
		mirrors[i] = Mirror{
			Destination: l.newDestination(r, c.GetCluster(), c.GetClusterHeader()),
			Chance:      setting.NewChance(c.GetRuntimeFraction().GetDefaultValue()),
			host:        literalHost(r, c.GetHostRewriteLiteral()), suffix: !c.GetDisableShadowHostSuffixAppend(),
		}
	}
	return mirrors
}

// Host returns the authority of the copy.
func (m *Mirror) Host(authority string) string {
	if m.host != "" || !m.suffix {
		return cmp.Or(m.host, authority)
	}
	host, _ := SplitPort(authority)
	return host + "-shadow" + authority[len(host):]
}
