package dns

import (
	"net/netip"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commondnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	applev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/apple/v3"
	caresv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/cares/v3"
	getaddrinfov3 "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/getaddrinfo/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// Family says which kinds of address a look-up wants.
type Family uint8

// Envoy's lookup families.
const (
	Auto Family = iota // IPv6, or IPv4 if there is none
	V4Only
	V6Only
	V4Preferred // IPv4, or IPv6 if there is none
	All
)

// ClusterFamily converts a cluster's dns_lookup_family.
func ClusterFamily(f clusterv3.Cluster_DnsLookupFamily) Family {
	switch f {
	case clusterv3.Cluster_V4_ONLY:
		return V4Only
	case clusterv3.Cluster_V6_ONLY:
		return V6Only
	case clusterv3.Cluster_V4_PREFERRED:
		return V4Preferred
	case clusterv3.Cluster_ALL:
		return All
	}
	return Auto
}

// TypedFamily converts the dns_lookup_family of envoy.cluster.dns.
func TypedFamily(f commondnsv3.DnsLookupFamily) Family {
	// The two enums have the same names, and other numbers.
	return ClusterFamily(clusterv3.Cluster_DnsLookupFamily(clusterv3.Cluster_DnsLookupFamily_value[f.String()]))
}

// The limits on a cluster's own settings.
const (
	maxServers = 64
	maxTries   = 100
	maxTimeout = time.Hour
)

// Config is a cluster's own settings, which override those of resolv.conf. Nil and the zero value override nothing.
type Config struct {
	Servers           []netip.AddrPort
	ServersAsFallback bool          // use Servers only if resolv.conf names none
	TCP               bool          // never use UDP
	NoSearch          bool          // try a name only as it is written
	Rotate            bool          // start each look-up at the next server
	RoutableOnly      bool          // drop addresses of a family in which the machine has only loopback
	Timeout           time.Duration // for one query to one server
	Tries             int           // rounds through the servers
	UDPSize           uint16        // the largest answer over UDP
}

// Message is what a cluster and a bootstrap have in common.
type Message interface {
	GetTypedDnsResolverConfig() *corev3.TypedExtensionConfig
	GetDnsResolutionConfig() *corev3.DnsResolutionConfig
	GetUseTcpForDnsLookups() bool
}

// ParseCluster is [Parse] for a cluster.
func ParseCluster(c *clusterv3.Cluster, r config.Report) *Config {
	return Parse(c, c.GetDnsResolvers(), r)
}

// Parse reads the resolver fields of a message, and its dns_resolvers, which the caller has validated and checked against
// the support table. The result is nil if none is set. As in Envoy, the newest field that is set replaces the older ones.
func Parse(c Message, resolvers []*corev3.Address, r config.Report) *Config {
	typed, resolution := c.GetTypedDnsResolverConfig(), c.GetDnsResolutionConfig()
	oldest := len(resolvers) > 0 || c.GetUseTcpForDnsLookups()
	if typed != nil && (resolution != nil || oldest) || resolution != nil && oldest {
		r.Ignore("", "older DNS resolver fields are superseded by typed_dns_resolver_config or dns_resolution_config")
	}
	switch {
	case typed != nil:
		return ParseTyped(typed, r.At("typed_dns_resolver_config"))
	case resolution != nil:
		return newConfig(resolution.GetResolvers(), resolution.GetDnsResolverOptions(), r.At("dns_resolution_config"))
	case oldest:
		return &Config{Servers: servers(resolvers, r, "dns_resolvers"), TCP: c.GetUseTcpForDnsLookups()}
	}
	return nil
}

// ParseTyped reads a typed_dns_resolver_config, at which r stands. Nil gives nil.
func ParseTyped(extension *corev3.TypedExtensionConfig, r config.Report) *Config {
	if extension == nil {
		return nil
	}
	typed := extension.GetTypedConfig()
	r = r.At("typed_config")
	cares, apple, libc := new(caresv3.CaresDnsResolverConfig), new(applev3.AppleDnsResolverConfig), new(getaddrinfov3.GetAddrInfoDnsResolverConfig)
	switch name := config.TypeName(typed); name {
	case proto.MessageName(cares):
		if r.Unpack(typed, cares) {
			return caresConfig(cares, r)
		}
	case proto.MessageName(apple):
		r.Unpack(typed, apple)
		r.Ignore("", "Apple's resolver is replaced by one that reads resolv.conf and the hosts file")
		return &Config{RoutableOnly: !apple.GetIncludeUnroutableFamilies()}
	case proto.MessageName(libc):
		r.Unpack(typed, libc)
		r.Ignore("", "getaddrinfo is replaced by a resolver that reads resolv.conf and the hosts file")
	default:
		r.Unsupported("", "DNS resolver "+extension.GetName()+" ("+string(name)+")")
	}
	return new(Config)
}

func caresConfig(m *caresv3.CaresDnsResolverConfig, r config.Report) *Config {
	c := newConfig(m.GetResolvers(), m.GetDnsResolverOptions(), r)
	c.ServersAsFallback, c.RoutableOnly, c.Rotate = m.GetUseResolversAsFallback(), m.GetFilterUnroutableFamilies(), m.GetRotateNameservers()
	c.UDPSize = uint16(m.GetEdns0MaxPayloadSize().GetValue()) // validation keeps it from 512 to 4096
	if seconds := m.GetQueryTimeoutSeconds().GetValue(); seconds > uint64(maxTimeout/time.Second) {
		r.Fail("query_timeout_seconds", config.OverLimit("must be at most %d", maxTimeout/time.Second))
	} else {
		c.Timeout = time.Duration(seconds) * time.Second
	}
	if tries := m.GetQueryTries().GetValue(); tries > maxTries {
		r.Fail("query_tries", config.OverLimit("must be at most %d", maxTries))
	} else {
		c.Tries = int(tries)
	}
	return c
}

func newConfig(resolvers []*corev3.Address, options *corev3.DnsResolverOptions, r config.Report) *Config {
	return &Config{Servers: servers(resolvers, r, "resolvers"), TCP: options.GetUseTcpForDnsLookups(), NoSearch: options.GetNoDefaultSearchDomain()}
}

// servers leaves the protocol of each address alone: as in Envoy, use_tcp_for_dns_lookups decides.
func servers(addresses []*corev3.Address, r config.Report, field string) []netip.AddrPort {
	if len(addresses) > maxServers {
		r.Fail(field, config.OverLimit("must be at most %d", maxServers))
		return nil
	}
	var parsed []netip.AddrPort
	for i, address := range addresses {
		socket := address.GetSocketAddress()
		ip, err := netip.ParseAddr(socket.GetAddress())
		if err != nil {
			r.Index(field, i).Invalid("", "a DNS server needs an IP address")
			continue
		}
		port := uint16(socket.GetPortValue())
		if port == 0 {
			port = defaultPort
		}
		parsed = append(parsed, netip.AddrPortFrom(ip, port))
	}
	return parsed
}
