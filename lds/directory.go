package lds

import (
	"net/netip"
	"sync"
)

// directory finds active listeners for goroutines other than the loop: by name for an update that is being built, and
// by address for a redirected connection.
type directory struct {
	mu        sync.RWMutex
	byName    map[string]*listener
	byAddress map[netip.AddrPort]recipient
}

type recipient struct {
	front     *front
	dualStack bool
}

func (d *directory) named(name string) *listener {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byName[name]
}

// replace swaps two versions of a name in one step. Either may be nil.
func (d *directory) replace(old, l *listener) {
	d.mu.Lock()
	defer d.mu.Unlock()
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
		d.byName, d.byAddress = map[string]*listener{}, map[netip.AddrPort]recipient{}
	}
	d.byName[l.name] = l
	for _, a := range l.front.addresses {
		if a.IP.Port() != 0 {
			d.byAddress[a.IP] = recipient{l.front, a.DualStack}
		}
	}
}

// enterAt enters the front that has dst as its address, or else a wildcard address with dst's port. It returns nil if
// there is none, or if that is the front which the connection is in already.
func (d *directory) enterAt(dst netip.AddrPort, from *front) *front {
	d.mu.RLock()
	defer d.mu.RUnlock()
	to := d.byAddress[dst]
	if to.front == nil && dst.Addr().Is4() {
		to = d.byAddress[netip.AddrPortFrom(netip.IPv4Unspecified(), dst.Port())]
	}
	if to.front == nil {
		if wild := d.byAddress[netip.AddrPortFrom(netip.IPv6Unspecified(), dst.Port())]; wild.dualStack || dst.Addr().Is6() {
			to = wild
		}
	}
	if to.front == nil || to.front == from || !to.front.enter() {
		return nil
	}
	return to.front
}
