package assignment

import (
	"cmp"
	"fmt"
	"iter"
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

// Checked returns a copy of an assignment that a program has made, with the defaults in place of weights and an
// overprovisioning factor of 0, or else what is wrong with it. Nil is an empty assignment.
func (a *Assignment) Checked() (*Assignment, error) {
	if a == nil {
		return Empty(""), nil
	}
	if err := checkCounts(len(a.Groups), a.Len()); err != nil {
		return nil, err
	}
	c := &Assignment{Name: a.Name, Groups: slices.Clone(a.Groups), Policy: a.Policy}
	c.Overprovisioning = cmp.Or(c.Overprovisioning, DefaultOverprovisioning)
	for i := range c.Groups {
		g := &c.Groups[i]
		if g.Priority > MaxPriority {
			return nil, fmt.Errorf("group %d: priority %d exceeds the limit of %d", i, g.Priority, MaxPriority)
		}
		g.Endpoints = slices.Clone(g.Endpoints)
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
