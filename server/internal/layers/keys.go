package layers

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hearth/hearth/config"
)

// Lacking lists Envoy's keys that decide who gets in, where traffic goes or what a peer receives, and that nothing in
// Hearth reads. A filter that is not linked is a lack itself, so its keys need no entry.
var Lacking = []string{
	"envoy.reloadable_features.enable_universal_header_validator", "envoy.reloadable_features.max_re*_headers_*",
	"circuit_breakers.*", "outlier_detection.*", "health_check.*", "upstream.zone_routing.force_local_zone.min_size",
	"upstream.use_retry", "upstream.base_retry_backoff_ms", "upstream.maintenance_mode.*", "http_connection_manager.*",
	"overload.premature_reset_*", "mongo.fault.*",
}

// Inert lists Envoy's keys that concern telemetry or tuning, and that nothing in Hearth reads.
var Inert = []string{
	"re2.max_program_size.*", "envoy.deprecated_features*", "envoy.features.*", "mongo.*logging_enabled",
	"http.max_requests_per_io_cycle", "envoy.disallow_global_stats", "envoy.logging.*", "envoy.http.headermap.*",
}

// guards choose between Envoy's present behaviour and an older or experimental one. Hearth has only the present one, so but for
// those that it reads or lacks, it treats them as Envoy does a guard that it has retired.
var guards = []string{"envoy.reloadable_features.*", "envoy.restart_features.*"}

// Guards lists the guards that Hearth reads.
var Guards = []string{"envoy.reloadable_features.http_reject_path_with_fragment"}

// Works reports whether a key has the effect that it has in Envoy. A key that is not Envoy's own is read by whatever names it.
func Works(key string) bool {
	return matches(Guards, key) || !matches(Lacking, key) && !matches(Inert, key) && !matches(guards, key)
}

// judge reports the keys that have no effect here.
func judge(keys Keys, r config.Report) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch {
		case keys[key].GetListValue() != nil:
			r.Invalid(key, "a runtime value cannot be a list")
		case Works(key):
		case matches(Lacking, key):
			r.Unsupported(key, "the runtime key "+key)
		default:
			r.Ignore(key, "the runtime key "+key)
		}
	}
}

func matches(patterns []string, key string) bool {
	key = strings.ReplaceAll(key, "/", "_") // which a cluster's name may have, and * would not pass
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, key) // the patterns are well formed
		return matched
	})
}
