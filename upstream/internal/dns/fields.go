package dns

import (
	"github.com/hearth/hearth/config"
)

const (
	resolverPackage = "envoy.extensions.network.dns_resolver."
)

// Fields judges DNS resolvers.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.DnsResolutionConfig", Works: "resolvers dns_resolver_options"},
		{Message: "envoy.config.core.v3.DnsResolverOptions", Works: "use_tcp_for_dns_lookups no_default_search_domain"},
		{Message: resolverPackage + "cares.v3.CaresDnsResolverConfig",
			Works: `resolvers use_resolvers_as_fallback filter_unroutable_families dns_resolver_options query_timeout_seconds query_tries
			rotate_nameservers edns0_max_payload_size`,
			Ignored: "udp_max_queries max_udp_channel_duration reinit_channel_on_timeout qcache_max_ttl"},
		{Message: resolverPackage + "getaddrinfo.v3.GetAddrInfoDnsResolverConfig", Ignored: "num_retries num_resolver_threads"},
		{Message: resolverPackage + "apple.v3.AppleDnsResolverConfig", Works: "include_unroutable_families"},
	},
}
