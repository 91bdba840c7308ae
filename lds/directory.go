package lds

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

// directory finds active listeners for goroutines other than the loop: by name for an update that is being built, and
// by address for a redirected connection.
type directory struct {
	mu        sync.RWMutex
	byName    map[string]*listener
	byAddress map[netip.AddrPort]*front

	generation atomic.Uint64 // counts the changes
}

func (d *directory) named(name string) *listener {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byName[name]
}

// all returns a copy of the listeners, by name.
func (d *directory) all() map[string]*listener {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return maps.Clone(d.byName)
}

// replace swaps two versions of a name in one step. Either may be nil.
func (d *directory) replace(old, l *listener) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.generation.Add(1)
	if old != nil && d.byName[old.name] == old {
		delete(d.byName, old.name)
		for _, a := range old.front.addresses {
			delete(d.byAddress, a.IP)
		}
	}
	if l == nil {
		return
	}
	if d.byName == nil {
		d.byName, d.byAddress = map[string]*listener{}, map[netip.AddrPort]*front{}
	}
	d.byName[l.name] = l
	for _, a := range l.front.addresses {
		if a.IP.Port() != 0 {
			d.byAddress[a.IP] = l.front
		}
	}
}

// enterAt enters the front that has dst as its address, or else a wildcard address with dst's port. It returns nil if
// there is none, or if that is the front which the connection is in already.
func (d *directory) enterAt(dst netip.AddrPort, from *front) *front {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, at := range receivers(dst) {
		to := d.byAddress[at]
		if to == nil || !to.receives(at, dst) {
			continue
		}
		if to == from || !to.enter() {
			return nil
		}
		return to
	}
	return nil
}

// receivers lists the addresses that may get a connection to dst, the best first.
func receivers(dst netip.AddrPort) [3]netip.AddrPort {
	return [...]netip.AddrPort{dst, netip.AddrPortFrom(netip.IPv4Unspecified(), dst.Port()), netip.AddrPortFrom(netip.IPv6Unspecified(), dst.Port())}
}

// receives says whether f's address at, which is one of the receivers of dst, is for dst's version of IP.
func (f *front) receives(at, dst netip.AddrPort) bool {
	return at.Addr().Is4() == dst.Addr().Is4() || slices.ContainsFunc(f.addresses, func(a address) bool { return a.IP == at && a.DualStack })
}
