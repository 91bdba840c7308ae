package upstream

import (
	"context"
	"net/netip"
	"slices"

	"github.com/hearth/hearth/upstream/internal/discovery"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// lookup returns the resolver of DNS clusters. It fits an embedder's to their look-up families.
func (o ManagerOptions) lookup() discovery.Lookup {
	if o.Resolve == nil {
		return dns.New(dns.Options{Dial: o.Dial}).Lookup
	}
	return func(ctx context.Context, name string, family dns.Family, _ *dns.Config) (dns.Answer, error) {
		addrs, ttl, err := o.Resolve(ctx, name)
		distinct := make([]netip.Addr, 0, len(addrs))
		for _, a := range addrs {
			if !slices.Contains(distinct, a.Unmap()) {
				distinct = append(distinct, a.Unmap())
			}
		}
		return dns.Answer{Addrs: family.Choose(distinct), TTL: ttl}, err
	}
}
