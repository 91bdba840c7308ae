package dns

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Services is the SRV records of a name.
type Services struct {
	Records []net.SRV     // empty if the name does not exist, has none, or says that the service is not offered
	TTL     time.Duration // the least of the records that led to them
}

// LookupSRV asks the servers for a name's SRV records. Errors and empty answers differ as in [Resolver.Lookup].
func (r *Resolver) LookupSRV(ctx context.Context, name string, config *Config) (Services, error) {
	found, err := r.lookupSRV(ctx, name, cmp.Or(config, r.defaults, new(Config)))
	if err != nil {
		return Services{}, fmt.Errorf("resolve the SRV records of %q: %w", name, err)
	}
	return found, nil
}

func (r *Resolver) lookupSRV(ctx context.Context, name string, config *Config) (Services, error) {
	if !validName(name) {
		return Services{}, errBadName
	}
	return search(r, name, config, func(c *client, candidate string) (Services, bool, error) {
		records, ttl, err := c.records(ctx, candidate, dnsmessage.TypeSRV)
		found := Services{TTL: ttl}
		for _, record := range records {
			if record.target.Target != "." {
				found.Records = append(found.Records, record.target)
			}
		}
		return found, len(records) > 0, err
	})
}
