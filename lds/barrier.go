package lds

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/hearth/hearth/internal/net/listen"
)

// barrier keeps the traffic of closed parts from the chains that would otherwise get it: those of an older version, and those
// of a listener with a wider address. It knows every connection that has a chain, so it also ends those that came before.
type barrier struct {
	mu        sync.Mutex
	passed    map[*arrival]struct{}
	byName    map[string][]*bar
	byAddress map[netip.AddrPort][]*bar
}

func newBarrier() *barrier {
	return &barrier{passed: map[*arrival]struct{}{}, byName: map[string][]*bar{}, byAddress: map[netip.AddrPort][]*bar{}}
}

// pass admits a connection to its chain, unless a bar stops it. After true, call leave.
func (b *barrier) pass(a *arrival) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stops(a) {
		return false
	}
	b.passed[a] = struct{}{}
	return true
}

func (b *barrier) leave(a *arrival) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.passed, a)
}

// set replaces the bars of a name. They stop new connections at once, and the others at the next sweep.
func (b *barrier) set(name string, bars []*bar) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, old := range b.byName[name] {
		for _, a := range old.front.addresses {
			b.byAddress[a.IP] = slices.DeleteFunc(b.byAddress[a.IP], func(other *bar) bool { return other == old })
			if len(b.byAddress[a.IP]) == 0 {
				delete(b.byAddress, a.IP)
			}
		}
	}
	delete(b.byName, name)
	for _, added := range bars {
		b.byName[name] = append(b.byName[name], added)
		for _, a := range added.front.addresses {
			if a.IP.Port() != 0 {
				b.byAddress[a.IP] = append(b.byAddress[a.IP], added)
			}
		}
	}
}

// sweep cuts the connections of which stops is true. That is called under the lock.
func (b *barrier) sweep(stops func(*arrival) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for a := range b.passed {
		if stops(a) {
			a.front.stats.closed.Add(1)
			a.cut()
			delete(b.passed, a)
		}
	}
}

func (b *barrier) stops(a *arrival) bool {
	if len(b.byName) == 0 {
		return false
	}
	for _, own := range b.byName[a.front.name] {
		if !own.invalid && own.stops(a) {
			return true
		}
	}
	for _, entry := range b.byName[a.entry] {
		if !entry.invalid && entry.stopsAll() {
			return true
		}
	}
	return b.stopsByAddress(a)
}

// stopsByAddress looks for a bar that has a better claim to the connection than the listener which serves it.
func (b *barrier) stopsByAddress(a *arrival) bool {
	dst := a.conn.OriginalDst
	if !a.redirected {
		dst = listen.IPOf(a.raw.LocalAddr())
	}
	for _, at := range receivers(dst) {
		served := slices.ContainsFunc(a.front.addresses, func(own address) bool { return own.IP == at })
		for _, other := range b.byAddress[at] {
			claims := other.front.receives(at, dst) && (a.redirected || other.front.binds) && (!served || !other.refused)
			if claims && (other.refused || other.stops(a)) {
				return true
			}
		}
		if served {
			break
		}
	}
	return false
}
