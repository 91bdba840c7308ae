package assignment

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// MaxPriority is the highest number that a priority may have.
const MaxPriority = 128

// The limits of one assignment.
const (
	maxEndpoints  = 1_000_000
	maxGroups     = 100_000
	maxAdditional = 64  // addresses of one endpoint
	maxPath       = 107 // what fits sockaddr_un on Linux
)

// FromProto converts the load_assignment of a cluster, which the caller has validated and checked against the support
// table. With allowNames an endpoint may have a host name in place of an IP address. Nil gives an empty assignment. The result
// is nil if it is rejected, and never points into m.
func FromProto(m *endpointv3.ClusterLoadAssignment, allowNames bool, r config.Report) *Assignment {
	return apart(r, func(r config.Report) *Assignment { return convert(m, allowNames, r) })
}

func decodeProto(wire []byte, r config.Report) *Assignment {
	return apart(r, func(r config.Report) *Assignment {
		if err := checkSize(wire); err != nil {
			r.Fail("endpoints", err)
			return nil
		}
		m := new(endpointv3.ClusterLoadAssignment)
		if !r.Decode(wire, m) {
			return nil
		}
		var collections []Collection
		for i, group := range m.GetEndpoints() {
			if leds := group.GetLedsClusterLocalityConfig(); leds != nil {
				collections = append(collections, Collection{i, leds.GetLedsCollectionName(), leds.GetLedsConfig()})
				group.LbConfig, group.LbEndpoints = nil, nil
			}
		}
		a := convert(m, false, r)
		if a != nil {
			a.Collections = collections
		}
		return a
	})
}

// apart runs build on a report of its own, to tell whether build rejected anything, and then passes the findings on.
func apart(r config.Report, build func(config.Report) *Assignment) *Assignment {
	own := r.Fork()
	a := build(own)
	r.Merge(own)
	if own.Err() != nil {
		return nil
	}
	return a
}

func convert(m *endpointv3.ClusterLoadAssignment, allowNames bool, r config.Report) *Assignment {
	a := &Assignment{Name: m.GetClusterName(), Policy: policyOf(m.GetPolicy(), r.At("policy")), Groups: make([]Group, len(m.GetEndpoints()))}
	for i, group := range m.GetEndpoints() {
		r := r.Index("endpoints", i)
		a.Groups[i] = Group{
			Locality:  LocalityOf(group.GetLocality()),
			Priority:  group.GetPriority(),
			Weight:    group.GetLoadBalancingWeight().GetValue(),
			Metadata:  metadataOf(group.GetMetadata(), r),
			Endpoints: make([]Endpoint, len(group.GetLbEndpoints())),
		}
		if group.GetLedsClusterLocalityConfig() != nil {
			r.Invalid("leds_cluster_locality_config", "LEDS is only for an assignment that comes over EDS")
		}
		if group.GetPriority() > MaxPriority {
			r.Invalid("priority", "must be at most %d", MaxPriority)
			return nil
		}
		for j, e := range group.GetLbEndpoints() {
			a.Groups[i].Endpoints[j] = endpointOf(e, allowNames, r.Index("lb_endpoints", j))
		}
	}
	r.Fail("endpoints", checkCounts(len(a.Groups), a.Len()))
	a.checkWeights(r)
	return a
}

func policyOf(m *endpointv3.ClusterLoadAssignment_Policy, r config.Report) Policy {
	p := Policy{
		Overprovisioning:       DefaultOverprovisioning,
		WeightedPriorityHealth: m.GetWeightedPriorityHealth(),
		StaleAfter:             m.GetEndpointStaleAfter().AsDuration(),
	}
	if factor := m.GetOverprovisioningFactor().GetValue(); factor > 0 {
		p.Overprovisioning = factor
	}
	switch drops := m.GetDropOverloads(); {
	case len(drops) > 1:
		r.Unsupported("drop_overloads", "more than one category of drops")
	case len(drops) == 1:
		share := config.Fraction(drops[0].GetDropPercentage(), 0)
		if share > config.Always {
			r.Invalid("drop_overloads[0].drop_percentage", "must be at most 100%%")
		}
		p.DropPerMillion, p.DropCategory = uint32(share), drops[0].GetCategory()
	}
	return p
}

func endpointOf(m *endpointv3.LbEndpoint, allowNames bool, r config.Report) Endpoint {
	host := m.GetEndpoint()
	e := Endpoint{
		Address:  addressOf(host.GetAddress(), allowNames, r.At("endpoint.address")),
		Metadata: metadataOf(m.GetMetadata(), r),
		Weight:   max(1, m.GetLoadBalancingWeight().GetValue()),
		Health:   m.GetHealthStatus(),
	}
	if _, known := corev3.HealthStatus_name[int32(e.Health)]; !known {
		r.Unsupported("health_status", fmt.Sprintf("health status %d", e.Health))
	}
	cfg := host.GetHealthCheckConfig()
	check := HealthCheck{Port: uint16(cfg.GetPortValue()), Disabled: cfg.GetDisableActiveHealthCheck(), Hostname: cfg.GetHostname()}
	if cfg.GetAddress() != nil {
		check.Address = addressOf(cfg.GetAddress(), false, r.At("endpoint.health_check_config.address"))
	}
	e.setRare(host.GetHostname(), check)
	if additional := host.GetAdditionalAddresses(); len(additional) > 0 && allowNames {
		r.Ignore("endpoint.additional_addresses", "the hosts of a DNS cluster have the addresses that their names resolve to")
	} else {
		e.SetAdditionalAddresses(additionalOf(additional, e.Address, r))
	}
	if check.Port != 0 && e.CheckAddress().IsUnix() {
		r.Invalid("endpoint.health_check_config.port_value", "a unix socket has no port")
	}
	return e
}

func additionalOf(list []*endpointv3.Endpoint_AdditionalAddress, first Address, r config.Report) (addresses []netip.AddrPort) {
	if len(list) > maxAdditional {
		r.Fail("endpoint.additional_addresses", config.OverLimit("a host can have at most %d", maxAdditional))
		return nil
	}
	for i, m := range list {
		at := r.Index("endpoint.additional_addresses", i).At("address")
		address := addressOf(m.GetAddress(), false, at)
		if address.IsUnix() || first.IsUnix() {
			at.Invalid("", "a host with several addresses can have only IP addresses")
		}
		addresses = append(addresses, address.AddrPort())
	}
	return addresses
}

// metadataOf drops unknown fields, which the accessors of Metadata do not expect.
func metadataOf(m *corev3.Metadata, r config.Report) Metadata {
	encoded, err := MetadataOf(m)
	if err == nil && !plainMetadata(encoded.wire) {
		known := new(corev3.Metadata)
		err = (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(bytesOf(encoded.wire), known)
		if err == nil {
			encoded, err = MetadataOf(known)
		}
	}
	r.Fail("metadata", err)
	return encoded
}

func addressOf(m *corev3.Address, allowNames bool, r config.Report) Address {
	switch {
	case m.GetPipe() != nil:
		r.Fail("pipe.path", checkPath(m.GetPipe().GetPath()))
		return UnixAddress(m.GetPipe().GetPath())
	case m.GetSocketAddress() != nil:
		socket := m.GetSocketAddress()
		if socket.GetProtocol() != corev3.SocketAddress_TCP {
			r.Unsupported("socket_address.protocol", "UDP endpoints")
		}
		port := uint16(socket.GetPortValue())
		if ip, err := netip.ParseAddr(socket.GetAddress()); err == nil {
			return IPAddress(netip.AddrPortFrom(ip, port))
		}
		if !allowNames {
			r.Unsupported("socket_address.address", fmt.Sprintf("host name %q outside a DNS cluster, where an IP address belongs", socket.GetAddress()))
		}
		return NamedAddress(socket.GetAddress(), port)
	case m.GetEnvoyInternalAddress() == nil: // the support table rejects that one
		r.Invalid("", "an address is required")
	}
	return Address{}
}

func checkPath(path string) error {
	if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
		return errors.New("must be 1 to 107 bytes, none of them zero")
	}
	return nil
}

// checkWeights reports whether the weights of each locality's endpoints, and of each priority's localities, add up to
// at most 32 bits.
func (a *Assignment) checkWeights(r config.Report) bool {
	var localities [MaxPriority + 1]uint64
	for i := range a.Groups {
		g := &a.Groups[i]
		localities[g.Priority] += uint64(g.Weight)
		if localities[g.Priority] > math.MaxUint32 {
			r.Index("endpoints", i).Invalid("load_balancing_weight", "the locality weights of priority %d add up to more than %d", g.Priority, uint32(math.MaxUint32))
			return false
		}
		var sum uint64
		for j := range g.Endpoints {
			sum += uint64(g.Endpoints[j].Weight)
			if sum > math.MaxUint32 {
				r.Index("endpoints", i).Index("lb_endpoints", j).Invalid("load_balancing_weight", "the weights of the locality add up to more than %d", uint32(math.MaxUint32))
				return false
			}
		}
	}
	return true
}
