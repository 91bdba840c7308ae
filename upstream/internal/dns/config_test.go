package dns

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	commondnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/miekg/dns"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

func TestParseCluster(t *testing.T) {
	const list = "[{socket_address: {address: 127.0.0.1, port_value: 5300, protocol: UDP}}, {socket_address: {address: '::1', port_value: 0}}]"
	servers := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:5300"), netip.MustParseAddrPort("[::1]:53")}
	typed := func(name, fields string) string {
		return `typed_dns_resolver_config: {name: r, typed_config: {"@type": type.googleapis.com/envoy.extensions.network.dns_resolver.` + name + ", " + fields + "}}"
	}
	const cares = "cares.v3.CaresDnsResolverConfig"
	for _, test := range []struct {
		fields   string
		want     *Config
		rejected string
	}{
		{fields: "name: web"},
		{fields: "use_tcp_for_dns_lookups: true, dns_resolvers: " + list, want: &Config{Servers: servers, TCP: true}},
		{fields: "use_tcp_for_dns_lookups: true, dns_resolution_config: {dns_resolver_options: {no_default_search_domain: true}, resolvers: " + list + "}",
			want: &Config{Servers: servers, NoSearch: true}},
		{fields: typed(cares, `use_resolvers_as_fallback: true, filter_unroutable_families: true, rotate_nameservers: true, query_tries: 3,
			query_timeout_seconds: 2, edns0_max_payload_size: 4096, dns_resolver_options: {use_tcp_for_dns_lookups: true}, resolvers: `+list),
			want: &Config{servers, true, true, false, true, true, 2 * time.Second, 3, 4096}},
		{fields: typed("getaddrinfo.v3.GetAddrInfoDnsResolverConfig", ""), want: &Config{}},
		{fields: "dns_resolvers: [{socket_address: {address: dns.test, port_value: 53}}]", rejected: "dns_resolvers[0]: "},
		{fields: typed(cares, "query_timeout_seconds: 18446744073709551615"), rejected: "typed_dns_resolver_config.typed_config.query_timeout_seconds: "},
		{fields: typed("other.v3.Resolver", ""), rejected: "typed_dns_resolver_config.typed_config: unsupported"},
	} {
		cluster, r := new(clusterv3.Cluster), config.NewReport(Fields)
		if err := protoyaml.Unmarshal("test.yaml", []byte("---\n{"+test.fields+"}"), cluster); err != nil {
			t.Fatal(err)
		}
		got := ParseCluster(cluster, r)
		if err := r.Err(); err != nil || test.rejected != "" {
			if err == nil || test.rejected == "" || !strings.HasPrefix(err.Error(), test.rejected) {
				t.Errorf("%s: got error %v, want %q", test.fields, err, test.rejected)
			}
		} else if diff := cmp.Diff(test.want, got, cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.fields, diff)
		}
	}
}

func TestFamilyNames(t *testing.T) {
	for name, want := range map[string]Family{"UNSPECIFIED": Auto, "AUTO": Auto, "V4_ONLY": V4Only, "V6_ONLY": V6Only, "V4_PREFERRED": V4Preferred, "ALL": All} {
		if got := TypedFamily(commondnsv3.DnsLookupFamily(commondnsv3.DnsLookupFamily_value[name])); got != want {
			t.Errorf("%s is %d, want %d", name, got, want)
		}
	}
}

// FuzzFiles compares resolv.conf with miekg/dns's reading, which knows no comments at the end of a line, no ports and no caps.
func FuzzFiles(f *testing.F) {
	f.Add("nameserver 127.0.0.1\nnameserver ::1\nsearch a.test b.test.\noptions ndots:5 timeout:1 attempts:3 rotate\n", "web")
	f.Add("127.0.0.1 web web.test # comment\n::1 web\n", "WEB")
	f.Fuzz(func(t *testing.T, text, name string) {
		for _, addr := range parseHosts(text).find(name) {
			if !addr.IsValid() {
				t.Fatal("an invalid address")
			}
		}
		c := parseResolvConf(text)
		if c.tries < 1 || c.timeout < time.Second || len(c.candidates(name)) == 0 {
			t.Fatalf("no look-up could succeed with %+v", c)
		}
		reference, err := dns.ClientConfigFromReader(strings.NewReader(text))
		if err != nil || strings.ContainsAny(text, "#;") {
			return
		}
		var want []netip.AddrPort
		for _, server := range reference.Servers {
			if ip, err := netip.ParseAddr(server); err == nil {
				want = append(want, netip.AddrPortFrom(ip, defaultPort))
			} else if withPort, err := netip.ParseAddrPort(server); err == nil {
				want = append(want, withPort)
			}
		}
		if !slices.Equal(c.servers, want[:min(len(want), maxServers)]) {
			t.Fatalf("got servers %v, want %v", c.servers, want)
		}
	})
}
