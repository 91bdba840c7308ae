package lds

import (
	"errors"
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/warm"
)

// bar is a version of a listener that denies some connections, whether or not it serves. Only the parts of the version that
// never change are read through it.
type bar struct {
	*listener
	overdue bool // it has missed its deadline, so its guards count too
	refused bool // it will not serve, and nothing else may get the connections to its addresses
	invalid bool // it is refused for a fault of its own, and says nothing about the version that serves
}

// Review sets the bars of a listener whose versions have changed, and returns the chains that a missed deadline has closed.
func (d driver) Review(p *warm.Pair[*listener]) (closed []config.Closed) {
	var bars []*bar
	if p.Active != nil && p.Active.Value.hasLack() {
		bars = append(bars, &bar{listener: p.Active.Value})
	}
	if p.Warming != nil {
		l := p.Warming.Value
		if p.Overdue && p.Active != nil {
			closed = l.unguardedIn(p.Active.Value)
		}
		if l.hasLack() || closed != nil {
			bars = append(bars, &bar{listener: l, overdue: closed != nil})
		}
	}
	if l := p.Refused; l != nil {
		bars = append(bars, &bar{listener: l, refused: true, invalid: !l.valid})
		if l.valid { // it could not listen, or there was no room for it
			closed = append(closed, l.lacks...)
		}
	}
	d.barrier.set(p.Name, bars)
	if bars != nil && !d.sweeping {
		d.sweeping = true
		d.env.Loop.At(loop.Release, func() {
			d.sweeping = false
			d.barrier.sweep()
		})
	}
	return closed
}

func (l *listener) hasLack() bool { return len(l.lacks) > 0 }

// stops says whether this version would deny a connection something that its present chain allows.
func (b *bar) stops(a *arrival) bool {
	if b.closed {
		return true
	}
	denies := func(c *chain) bool { return c.closed || exceeds(c.lacks, a.chain.lacks) }
	guards := func(c *chain) bool { return b.overdue && exceeds(c.guards, a.chain.guards) }
	port := a.Destination.Port()
	if b.front.inspection != a.front.inspection { // it would have learnt other things of the connection
		if b.front.restoresDst && !a.conn.OriginalDst.IsValid() && !a.front.restoresDst {
			port = 0
		}
		return slices.ContainsFunc(b.chainsFor(port), func(c *chain) bool { return denies(c) || guards(c) })
	}
	if c := b.find(a.Conn); c != nil {
		return denies(c) || guards(c)
	}
	return b.overdue && slices.ContainsFunc(b.chainsFor(port), guards) // such as plaintext, where it now takes only TLS
}

// chainsFor returns the chains that may get a connection to a port, or to any port for 0.
func (l *listener) chainsFor(port uint16) []*chain {
	if port == 0 {
		return l.chains
	}
	list := l.byPort[port]
	if list == nil {
		list = l.byPort[0]
	}
	if l.fallback != nil {
		return append(slices.Clip(list), l.fallback)
	}
	return list
}

// unguardedIn lists the chains of l that have a guard which their traffic does not meet in the serving version.
func (l *listener) unguardedIn(serving *listener) (closed []config.Closed) {
	var guardSets map[uint16][][]string // by port: the distinct guards of serving's chains
	for i, c := range l.chains {
		if c.closed || len(c.guards) == 0 {
			continue
		}
		var before [][]string
		if old := serving.byMatch[c.match]; old != nil && l.matcherWire == serving.matcherWire {
			before = distinctGuards([]*chain{old})
		} else {
			if guardSets == nil {
				guardSets = map[uint16][][]string{}
			}
			if guardSets[c.port] == nil {
				guardSets[c.port] = distinctGuards(serving.chainsFor(c.port))
			}
			before = guardSets[c.port]
		}
		for _, guards := range before {
			if change, ok := newGuard(c.guards, guards, ""); ok {
				path := l.pathOf(i)
				cause := errors.New("its update " + change + ", and has missed its deadline")
				closed = append(closed, config.Closed{Part: c.describe(), Path: path, Cause: config.Finding{Path: path, Err: cause}})
				break
			}
		}
	}
	return closed
}

func distinctGuards(chains []*chain) (sets [][]string) {
	for _, c := range chains {
		if !c.closed && !slices.ContainsFunc(sets, func(s []string) bool { return slices.Equal(s, c.guards) }) {
			sets = append(sets, c.guards)
		}
	}
	return sets
}
