package upstream

import (
	"context"
	"net/netip"
	"slices"

	"github.com/hearth/hearth/upstream/internal/discovery"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// resolvers is what DNS clusters look names up with.
type resolvers struct {
	names    discovery.Lookup
	services discovery.LookupSRV
}

// lookup fits an embedder's resolver to the clusters' look-up families. It knows only addresses, so SRV records come from DNS.
func (o ManagerOptions) lookup() resolvers {
	own := dns.New(dns.Options{Dial: o.Dial, Default: o.dns})
	if o.Resolve == nil {
		return resolvers{own.Lookup, own.LookupSRV}
	}
	names := func(ctx context.Context, name string, family dns.Family, _ *dns.Config) (dns.Answer, error) {
		addrs, ttl, err := o.Resolve(ctx, name)
		distinct := make([]netip.Addr, 0, len(addrs))
		for _, a := range addrs {
			if !slices.Contains(distinct, a.Unmap()) {
				distinct = append(distinct, a.Unmap())
			}
		}
		return dns.Answer{Addrs: family.Choose(distinct), TTL: ttl}, err
	}
	return resolvers{names, own.LookupSRV}
}
