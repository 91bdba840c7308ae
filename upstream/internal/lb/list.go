package lb

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/upstream/extension"
)

// ErrNoHost means that there is no host for a request. Any other error of a pick is a fault of the policy.
var ErrNoHost = errors.New("no host")

// List is the hosts among which the policy makes the last choice. It is never empty.
//
// The policy may be an embedder's code, so an update does not call it. The first pick makes the list's picker.
type List[H Host] struct {
	chooser   atomic.Pointer[chooser[H]]
	cluster   *cluster[H]
	selection selection
	shares    []float64 // by place in selection; nil unless the policy hashes
	lineage   *lineage[H]
}

// lineage is what a list shares with those that it replaced.
type lineage[H Host] struct {
	grant
	last     atomic.Pointer[chooser[H]] // that the policy made without a fault
	building atomic.Pointer[pickerCall] // set while it makes the next
}

// pickerCall is a call of NewPicker.
type pickerCall struct {
	began time.Time
	done  chan struct{}
}

// chooser is a picker with the hosts that it was offered.
type chooser[H Host] struct {
	hosts    []H
	rotation *extension.Rotation // the picker, if it is one
	picker   extension.Picker
	fault    error // why there is no picker
}

// newList returns nil for no hosts. The previous list may be nil.
func newList[H Host](c *cluster[H], s selection, previous *List[H]) *List[H] {
	if len(s) == 0 {
		return nil
	}
	l := &List[H]{cluster: c, selection: s}
	if previous != nil {
		l.lineage = previous.lineage
	} else {
		l.lineage = new(lineage[H])
	}
	l.lineage.version.Store(c.version)
	return l
}

// Pick asks the policy.
func (l *List[H]) Pick(req extension.Request) (H, error) {
	c := l.chooser.Load()
	switch {
	case c == nil:
		return l.pickFirst(req)
	case c.rotation != nil:
		return c.hosts[c.rotation.Next()], nil
	}
	return c.pick(req)
}

func (c *chooser[H]) pick(req extension.Request) (host H, err error) {
	if c.fault != nil {
		return host, c.fault
	}
	returned := false
	defer func() {
		if !returned {
			err = fmt.Errorf("the policy's Pick: panic: %v", recover())
		}
	}()
	i := c.picker.Pick(req)
	returned = true
	switch {
	case uint(i) < uint(len(c.hosts)):
		return c.hosts[i], nil
	case i == extension.None:
		return host, ErrNoHost
	}
	return host, fmt.Errorf("the policy picked index %d, but was offered %d hosts", i, len(c.hosts))
}

// pickFirst makes the picker. While another pick does so, the last picker serves as far as its choices are still in the
// list, so that a large table holds up only one request.
func (l *List[H]) pickFirst(req extension.Request) (host H, err error) {
	var limit <-chan time.Time
	for l.chooser.Load() == nil {
		built := l.lineage.building.Load()
		if built == nil {
			l.tryToBuild()
			continue
		}
		if last := l.lineage.last.Load(); last != nil {
			if host, err := last.pick(req); err == nil && l.has(host) {
				return host, nil
			}
		}
		if limit == nil {
			limit = time.After(guard.Limit - time.Since(built.began)) // nobody waits for a call that is overdue
		}
		select {
		case <-built.done:
		case <-limit:
			return host, fmt.Errorf("the policy's NewPicker: %w", guard.ErrSlow)
		}
	}
	return l.Pick(req)
}

func (l *List[H]) has(host H) bool {
	return slices.ContainsFunc(l.selection, func(i int32) bool { return l.cluster.members[i].Host == host })
}

func (l *List[H]) tryToBuild() {
	built := &pickerCall{began: time.Now(), done: make(chan struct{})}
	if !l.lineage.building.CompareAndSwap(nil, built) {
		return
	}
	defer close(built.done)
	defer l.lineage.building.Store(nil)
	if l.chooser.Load() != nil {
		return
	}
	c := l.newChooser()
	l.chooser.Store(c)
	if c.fault == nil {
		l.lineage.last.Store(c)
	}
}

func (l *List[H]) newChooser() *chooser[H] {
	offer, c := l.offer(), &chooser[H]{hosts: l.cluster.hosts(l.selection)}
	picker, err := guard.Call(func() (extension.Picker, error) { return l.cluster.config.Algorithm.NewPicker(offer), nil })
	if err != nil {
		c.fault = fmt.Errorf("the policy's NewPicker: %w", err)
	}
	c.picker = picker
	if r, ok := picker.(*extension.Rotation); ok && r != nil && r.Len() == len(c.hosts) { // it can neither panic nor stray
		c.rotation = r
	}
	return c
}

func (l *List[H]) offer() extension.Offer {
	o := extension.Offer{Hosts: make([]extension.Candidate, len(l.selection)), Reserve: l.reserve, SetGauges: l.cluster.counters.setGauges}
	for n, i := range l.selection {
		m := &l.cluster.members[i]
		o.Hosts[n] = extension.Candidate{Host: m.Host, Endpoint: m.Endpoint, Weight: float64(m.Endpoint.Weight)}
		if l.shares != nil {
			o.Hosts[n].Weight = l.shares[n]
		}
		if m.Health == Healthy {
			o.Hosts[n].Since = m.Since
		}
	}
	if last := l.lineage.last.Load(); last != nil {
		o.Previous = last.picker
	}
	return o
}

// level counts the hosts as healthy ones. A nil list has none.
func (l *List[H]) level() (level Level) {
	if l != nil {
		for _, i := range l.selection {
			level.add(Healthy, l.cluster.members[i].Endpoint.Weight)
		}
	}
	return level
}
