package lds

import (
	"fmt"
	"slices"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
)

// claims lists the active and warming versions that have each address, bound or not. They are of one name, unless that
// is moving away and another waits to take its place.
type claims map[string][]*listener

// check fails if a version of another name has one of l's addresses, and does not yield it.
func (cs claims) check(l *listener, yields func(rival *listener) bool) error {
	for _, a := range l.front.addresses {
		for _, rival := range cs[a.String()] {
			if rival.name != l.name && !yields(rival) {
				return errTaken(a, rival.name)
			}
		}
	}
	return nil
}

func errTaken(a address, owner string) error {
	return fmt.Errorf("%s is the address of listener %q", a, owner)
}

// claim takes all of l's addresses, or none. If a listener that has one is moving elsewhere, c waits until it has gone.
func (m *Manager) claim(c *warm.Candidate, l *listener) error {
	// A replacement that keeps the address is a rival itself, and does not yield.
	replaced := func(rival *listener) bool { return rival.version != nil && m.set.Get(rival.name).Warming != nil }
	if err := m.claims.check(l, replaced); err != nil {
		return err
	}
	for _, a := range l.front.addresses {
		if a.Ephemeral() {
			continue
		}
		for _, rival := range m.claims[a.String()] {
			if rival.name != l.name {
				g := &gate{what: initmgr.Wait{Kind: "address", Name: fmt.Sprint(a, " of listener ", rival.name)}, timeout: initmgr.DefaultTimeout}
				g.declare(c)
				rival.heirs = append(rival.heirs, g)
			}
		}
		m.claims[a.String()] = append(m.claims[a.String()], l)
	}
	return nil
}

// unclaim gives up l's addresses, and tells those that wait for them.
func (m *Manager) unclaim(l *listener) {
	for _, a := range l.front.addresses {
		at := a.String()
		m.claims[at] = slices.DeleteFunc(m.claims[at], func(v *listener) bool { return v == l })
		if len(m.claims[at]) == 0 {
			delete(m.claims, at)
		}
	}
	for _, g := range l.heirs {
		g.open()
	}
	l.heirs = nil
}

// staticClaims finds clashes in the bootstrap without binding. It has the name at each address.
type staticClaims map[string]string

func (cs staticClaims) take(name string, addresses []address) error {
	for _, a := range addresses {
		if owner, taken := cs[a.String()]; taken && owner != name && !a.Ephemeral() {
			return errTaken(a, owner)
		}
		cs[a.String()] = name
	}
	return nil
}
