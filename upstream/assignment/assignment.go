// Package assignment holds the endpoints of a cluster as a compact, immutable value. A cluster type makes one with [Of],
// with [FromProto] or as a literal, and a policy reads its hosts' weights and metadata from it.
//
// Assignments are most of what a large mesh sends, so the usual shapes are read straight from the wire. Anything else,
// and anything that deserves a finding, goes through proto.Unmarshal.
package assignment

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// DefaultOverprovisioning is the overprovisioning factor, in percent, of an assignment that sets none.
const DefaultOverprovisioning = 140

// Assignment is the endpoints of one cluster. Nobody may change it, or anything that it points to.
//
// Its Name and [Metadata] values point into the bytes that it was read from. So whoever keeps an *Endpoint or a *Group should
// swap it for that of the next assignment, even if the two are equal, or the old bytes stay in memory.
type Assignment struct {
	Name   string
	Groups []Group // in config order; a locality or an address may come more than once
	Policy
	// Collections lists the groups whose endpoints come over LEDS. Only an assignment from EDS has any.
	Collections []Collection

	parts *[]*Part // nil unless it is filled; they then stand in for the groups' Endpoints
}

// Policy is what an assignment says about the cluster as a whole.
type Policy struct {
	Overprovisioning       uint32 // percent; never 0
	WeightedPriorityHealth bool
	DropPerMillion         uint32 // requests to drop
	DropCategory           string
	StaleAfter             time.Duration // 0 for never
}

// Group is one LocalityLbEndpoints.
type Group struct {
	Locality  Locality
	Priority  uint32 // at most 128
	Weight    uint32 // 0 if unset
	Metadata  Metadata
	Endpoints []Endpoint
}

// Endpoint is one LbEndpoint. A DNS cluster copies it and sets the Address, once for each answer.
type Endpoint struct {
	Address  Address
	Metadata Metadata
	Weight   uint32 // never 0
	Health   corev3.HealthStatus
	rare     *rare // nil if all of it is unset
}

type rare struct {
	hostname   string
	check      HealthCheck
	additional []Address
}

func (r *rare) equal(o *rare) bool {
	return r == o || r != nil && o != nil && r.hostname == o.hostname && r.check == o.check && slices.Equal(r.additional, o.additional)
}

// HealthCheck is an endpoint's health_check_config.
type HealthCheck struct {
	Address  Address // zero for the endpoint's own
	Port     uint16  // 0 for the address's own
	Disabled bool
	Hostname string
}

// Hostname returns the endpoint's hostname field.
func (e *Endpoint) Hostname() string {
	if e.rare == nil {
		return ""
	}
	return e.rare.hostname
}

// HealthCheck returns the endpoint's own settings for active checks.
func (e *Endpoint) HealthCheck() HealthCheck {
	if e.rare == nil {
		return HealthCheck{}
	}
	return e.rare.check
}

// AdditionalAddresses returns the other ways to the same host. Nobody may change them.
func (e *Endpoint) AdditionalAddresses() []Address {
	if e.rare == nil {
		return nil
	}
	return e.rare.additional
}

// SetAdditionalAddresses gives the host other IP addresses, which connections try beside the first.
func (e *Endpoint) SetAdditionalAddresses(addresses []netip.AddrPort) {
	if len(addresses) == 0 && e.AdditionalAddresses() == nil {
		return
	}
	e.rare = &rare{hostname: e.Hostname(), check: e.HealthCheck()}
	for _, a := range addresses {
		e.rare.additional = append(e.rare.additional, IPAddress(a))
	}
}

// CheckAddress returns where active checks go.
func (e *Endpoint) CheckAddress() Address {
	check := e.HealthCheck()
	address := cmp.Or(check.Address, e.Address)
	if check.Port != 0 {
		return address.WithPort(check.Port)
	}
	return address
}

// Resolved returns a copy of an endpoint whose address is a host name, at an address that the name resolved to. As in
// Envoy, the name becomes its hostname unless it has one.
func (e *Endpoint) Resolved(address Address) *Endpoint {
	resolved := *e
	resolved.Address = address
	resolved.setRare(cmp.Or(e.Hostname(), e.Address.Host()), e.HealthCheck())
	return &resolved
}

func (e *Endpoint) setRare(hostname string, check HealthCheck) {
	if hostname != "" || check != (HealthCheck{}) {
		e.rare = &rare{hostname: hostname, check: check}
	}
}

// Equal reports whether two endpoints mean the same.
func (e *Endpoint) Equal(o *Endpoint) bool {
	return e.Address == o.Address && e.Weight == o.Weight && e.Health == o.Health &&
		e.rare.equal(o.rare) && e.Metadata.Equal(o.Metadata)
}

// Empty returns an assignment with no endpoints.
func Empty(name string) *Assignment {
	return &Assignment{Name: name, Policy: Policy{Overprovisioning: DefaultOverprovisioning}}
}

// Len returns the number of endpoints.
func (a *Assignment) Len() int {
	n := 0
	for _, endpoints := range a.lists() {
		n += len(endpoints)
	}
	return n
}

// Equal reports whether two assignments mean the same, and are cut into parts alike. Either may be nil.
func (a *Assignment) Equal(b *Assignment) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	sameGroup := func(g, h Group) bool {
		return g.Locality == h.Locality && g.Priority == h.Priority && g.Weight == h.Weight &&
			equalEndpoints(g.Endpoints, h.Endpoints) && g.Metadata.Equal(h.Metadata)
	}
	samePart := func(p, q *Part) bool { return p == q || p.Group == q.Group && equalEndpoints(p.Endpoints, q.Endpoints) }
	return a.Name == b.Name && a.Policy == b.Policy && slices.EqualFunc(a.Parts(), b.Parts(), samePart) && slices.EqualFunc(a.Groups, b.Groups, sameGroup)
}

func equalEndpoints(a, b []Endpoint) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range a {
		if !a[i].Equal(&b[i]) {
			return false
		}
	}
	return true
}

// All yields each endpoint with its group, in order.
func (a *Assignment) All() iter.Seq2[*Group, *Endpoint] {
	return func(yield func(*Group, *Endpoint) bool) {
		for g, endpoints := range a.lists() {
			for i := range endpoints {
				if !yield(g, &endpoints[i]) {
					return
				}
			}
		}
	}
}

// lists yields the endpoints of each part, or else of each group.
func (a *Assignment) lists() iter.Seq2[*Group, []Endpoint] {
	return func(yield func(*Group, []Endpoint) bool) {
		for _, p := range a.Parts() {
			if !yield(&a.Groups[p.Group], p.Endpoints) {
				return
			}
		}
		for i := 0; i < len(a.Groups) && a.parts == nil; i++ {
			if !yield(&a.Groups[i], a.Groups[i].Endpoints) {
				return
			}
		}
	}
}
