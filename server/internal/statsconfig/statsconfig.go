// Package statsconfig reads the bootstrap's stats_config.
package statsconfig

import (
	"regexp"
	"slices"
	"strings"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/stats"
)

// Fields judges stats_config.
var Fields = &config.Fields{Include: []*config.Fields{match.Fields}, Rules: []config.Rule{
	{Message: "envoy.config.metrics.v3.StatsConfig", Works: "stats_tags use_all_default_tags stats_matcher histogram_bucket_settings"},
	{Message: "envoy.config.metrics.v3.StatsMatcher", Works: "reject_all exclusion_list inclusion_list"},
	{Message: "envoy.config.metrics.v3.TagSpecifier", Works: "tag_name regex fixed_value"},
	{Message: "envoy.config.metrics.v3.HistogramBucketSettings", Works: "match buckets", Ignored: "bins"},
	{Message: "envoy.type.matcher.v3.ListStringMatcher", Works: "patterns"},
}}

// New returns the view that the configuration, which may be nil, describes.
func New(cfg *metricsv3.StatsConfig, r config.Report) *stats.View {
	v := &stats.View{Keep: keeper(cfg.GetStatsMatcher(), r.At("stats_matcher")), Buckets: buckets(cfg.GetHistogramBucketSettings(), r)}
	var defaults []string
	for i, spec := range cfg.GetStatsTags() {
		r, tag := r.Index("stats_tags", i), stats.Tag{Label: label(spec.GetTagName()), Value: spec.GetFixedValue()}
		switch {
		case spec.GetTagName() == "":
			r.Invalid("tag_name", "is required")
		case spec.GetRegex() != "":
			tag.Pattern = compile(spec.GetRegex(), r)
			if tag.Pattern != nil {
				v.Tags = append(v.Tags, tag)
			}
		case tag.Value != "":
			v.Tags = append(v.Tags, tag)
		default:
			defaults = append(defaults, tag.Label)
		}
	}
	if !config.Or(cfg.GetUseAllDefaultTags(), true) {
		v.Default = func(label string) bool { return slices.Contains(defaults, label) }
	}
	return v
}

var notInLabels = regexp.MustCompile(`^[0-9]|\W`)

func label(tag string) string { return notInLabels.ReplaceAllString(tag, "_") }

// compile rewrites the one look-ahead that Envoy's own tags use, and that Istio copies. A tag that needs more than RE2 has is left out.
func compile(pattern string, r config.Report) *regexp.Regexp {
	compiled, err := regexp.Compile(strings.ReplaceAll(pattern, `(?=\.).*?\.`, `(?:\..*?)??\.`))
	if err != nil {
		r.Ignore("regex", "a tag whose pattern is not RE2's: "+err.Error())
	}
	return compiled
}

func keeper(cfg *metricsv3.StatsMatcher, r config.Report) func(string) bool {
	list, field, included := cfg.GetExclusionList(), "exclusion_list.patterns", false
	switch {
	case cfg.GetRejectAll():
		return func(string) bool { return false }
	case cfg.GetInclusionList() != nil:
		list, field, included = cfg.GetInclusionList(), "inclusion_list.patterns", true
	case list == nil:
		return nil
	}
	var patterns []match.String
	for i, m := range list.GetPatterns() {
		patterns = append(patterns, match.NewString(m, r.Index(field, i)))
	}
	return func(name string) bool {
		return slices.ContainsFunc(patterns, func(m match.String) bool { return m.Match(name) }) == included
	}
}

func buckets(settings []*metricsv3.HistogramBucketSettings, r config.Report) func(string) []float64 {
	if len(settings) == 0 {
		return nil
	}
	matchers, bounds := make([]match.String, len(settings)), make([][]float64, len(settings))
	for i, s := range settings {
		matchers[i] = match.NewString(s.GetMatch(), r.Index("histogram_bucket_settings", i).At("match"))
		bounds[i] = slices.Sorted(slices.Values(s.GetBuckets()))
	}
	return func(name string) []float64 {
		if i := slices.IndexFunc(matchers, func(m match.String) bool { return m.Match(name) }); i >= 0 {
			return bounds[i]
		}
		return nil
	}
}
