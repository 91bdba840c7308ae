package discovery

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// SRVType names the cluster type whose hosts come from SRV records. Envoy has no message for it, so it comes as a
// TypedStruct, with the fields of a DnsCluster.
const SRVType = "type.googleapis.com/hearth.upstream.v1.SrvCluster"

// weightScale lets a record's weight be divided among its addresses, and leaves one of weight 0 the small chance that
// RFC 2782 asks for.
const weightScale = 16

// LookupSRV finds the SRV records of a name.
type LookupSRV func(ctx context.Context, name string, config *dns.Config) (dns.Services, error)

// SRV returns the cluster type that takes each name in load_assignment for that of SRV records.
func (d *DNS) SRV(lookup LookupSRV) func(extension.Context, config.Report) extension.Source {
	return func(x extension.Context, r config.Report) extension.Source {
		source := extension.Watched{What: "DNS"}
		var wrapper xdstypev3.TypedStruct // udpa's has the same encoding
		if config.TypeName(x.Config) == x.Config.MessageName() || proto.Unmarshal(x.Config.GetValue(), &wrapper) != nil {
			r.Invalid("", "must be a TypedStruct")
			return source
		}
		wrapper.TypeUrl = "type.googleapis.com/" + string(proto.MessageName(new(dnsv3.DnsCluster)))
		typed, err := anypb.New(&wrapper)
		r.Fail("", err)
		s := d.parseTyped(typed, r)
		if s.logical {
			r.Invalid("all_addresses_in_single_endpoint", "does not apply to SRV records")
		}
		for group, endpoint := range x.Endpoints.All() {
			if !endpoint.Address.IsName() {
				r.Invalid("", "load_assignment has %s, which is not the name of SRV records", endpoint.Address)
			}
			service := &service{target: target{resolving: s, policy: x.Endpoints.Policy, group: *group, endpoint: endpoint}, lookupSRV: lookup}
			source.Parts = append(source.Parts, extension.Part{Watch: service.watch})
		}
		return source
	}
}

// service is one configured name.
type service struct {
	target
	lookupSRV LookupSRV
	known     map[string][]netip.Addr // by the records' targets
}

// watch looks up the records, and then their targets. A target that fails keeps its addresses, and holds up no other.
func (s *service) watch(ctx context.Context, set func(*assignment.Assignment) error) (time.Duration, error) {
	found, err := limited(ctx, s.DNS, func(ctx context.Context) (dns.Services, error) {
		return s.lookupSRV(ctx, s.endpoint.Address.Host(), s.resolver)
	})
	var all dns.Answer
	if err == nil {
		all, err = s.resolveTargets(ctx, found)
	}
	if err == nil || len(all.Addrs) > 0 {
		err = errors.Join(err, set(s.assignRecords(found.Records)))
	}
	if err != nil {
		s.failures++
		return max(s.afterFailure(s.failures), time.Millisecond), err
	}
	s.failures = 0
	return max(s.afterAnswer(all), time.Millisecond), nil
}

// resolveTargets brings known up to date, and returns all of its addresses with the least TTL.
func (s *service) resolveTargets(ctx context.Context, found dns.Services) (dns.Answer, error) {
	var names []string
	for _, record := range found.Records {
		names = append(names, record.Target)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	answers, errs := make([]dns.Answer, len(names)), make([]error, len(names))
	var lookups sync.WaitGroup
	for i, name := range names {
		lookups.Go(func() {
			answers[i], errs[i] = limited(ctx, s.DNS, func(ctx context.Context) (dns.Answer, error) { return s.lookup(ctx, name, s.family, s.resolver) })
		})
	}
	lookups.Wait()
	all, known := dns.Answer{TTL: found.TTL}, map[string][]netip.Addr{}
	for i, name := range names {
		known[name] = distinct(answers[i].Addrs)
		if errs[i] != nil {
			known[name] = s.known[name]
		}
		all.Addrs = append(all.Addrs, known[name]...)
		all.TTL = min(all.TTL, cmp.Or(answers[i].TTL, all.TTL))
	}
	s.known = known
	return all, cmp.Or(errs...)
}

// assignRecords numbers the records' priorities without gaps, from that of the configured endpoint on.
func (s *service) assignRecords(records []net.SRV) *assignment.Assignment {
	order.Sort(records, func(a, b net.SRV) int { // servers rotate their records
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Weight, b.Weight))
	})
	a := &assignment.Assignment{Policy: s.policy}
	for i, record := range records {
		if i == 0 || record.Priority != records[i-1].Priority {
			group := s.group
			group.Priority, group.Endpoints = min(group.Priority+uint32(len(a.Groups)), assignment.MaxPriority), nil
			a.Groups = append(a.Groups, group)
		}
		group, named, addrs := &a.Groups[len(a.Groups)-1], *s.endpoint, s.known[record.Target]
		named.Address = assignment.NamedAddress(strings.TrimSuffix(record.Target, "."), record.Port)
		for _, ip := range addrs {
			named.Weight = max(1, uint32(record.Weight)*weightScale/uint32(len(addrs)))
			group.Endpoints = append(group.Endpoints, *named.Resolved(assignment.IPAddress(netip.AddrPortFrom(ip, record.Port))))
		}
	}
	return a
}
