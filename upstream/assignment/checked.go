package assignment

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/hearth/hearth/config"
)

// Of returns an assignment of equal endpoints in one locality.
func Of(addresses ...netip.AddrPort) *Assignment {
	endpoints := make([]Endpoint, len(addresses))
	for i, address := range addresses {
		endpoints[i].Weight = 1
		if address.IsValid() {
			endpoints[i].Address = IPAddress(address)
		}
	}
	a := Empty("")
	a.Groups = []Group{{Endpoints: endpoints}}
	return a
}

// Checked returns a copy of an assignment that a program has made, with the defaults in place of weights and an
// overprovisioning factor of 0, or else what is wrong with it. Nil is an empty assignment.
func (a *Assignment) Checked() (*Assignment, error) {
	if a == nil {
		return Empty(""), nil
	}
	if err := checkCounts(len(a.Groups), a.Len()); err != nil {
		return nil, err
	}
	c := &Assignment{Name: a.Name, Groups: a.cloneGroups(), Policy: a.Policy}
	c.Overprovisioning = cmp.Or(c.Overprovisioning, DefaultOverprovisioning)
	for i := range c.Groups {
		g := &c.Groups[i]
		if g.Priority > MaxPriority {
			return nil, fmt.Errorf("group %d: priority %d exceeds the limit of %d", i, g.Priority, MaxPriority)
		}
		for j := range g.Endpoints {
			e := &g.Endpoints[j]
			if e.Address.IsZero() || e.Address.IsName() {
				return nil, fmt.Errorf("group %d, endpoint %d: %q is neither an IP address with a port nor a unix socket", i, j, e.Address)
			}
			e.Weight = max(e.Weight, 1)
		}
	}
	if r := config.NewReport(); !c.checkWeights(r) {
		return nil, r.Err()
	}
	return c, nil
}

// cloneGroups gives each group its own copy of its endpoints, also of those that are in parts.
func (a *Assignment) cloneGroups() []Group {
	groups := slices.Clone(a.Groups)
	for i := range groups {
		if a.parts == nil {
			groups[i].Endpoints = slices.Clone(groups[i].Endpoints)
		} else {
			groups[i].Endpoints = nil
		}
	}
	for _, p := range a.Parts() {
		groups[p.Group].Endpoints = append(groups[p.Group].Endpoints, p.Endpoints...)
	}
	return groups
}
