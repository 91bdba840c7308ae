package lds

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/warm"
)

// bar is a version of a listener that denies some connections, whether or not it serves. Only the parts of the version that
// never change are read through it.
type bar struct {
	*listener
	overdue bool // it has missed its deadline or is withheld, so its guards count too
	unread  bool // an update could not be read, so it counts as closed
	refused bool // it will not serve, and nothing else may get the connections to its addresses
	invalid bool // it is refused for a fault of its own, and says nothing about the version that serves
}

// Review sets the bars of a listener whose versions have changed, and returns the parts that an overdue or withheld update has closed.
func (d driver) Review(p *warm.Pair[*listener]) (closed []config.Closed) {
	var bars []*bar
	if p.Active != nil && p.Active.Value.hasLack() {
		bars = append(bars, &bar{listener: p.Active.Value})
	}
	if p.Warming != nil {
		l := p.Warming.Value
		if p.Overdue && p.Active != nil {
			closed = l.unguardedIn(p.Active.Value, warm.ErrOverdue)
		}
		if l.hasLack() || closed != nil {
			bars = append(bars, &bar{listener: l, overdue: closed != nil})
		}
	}
	if b, parts := withheldBar(p); b != nil {
		bars, closed = append(bars, b), append(closed, parts...)
	}
	if l := p.Refused; l != nil && (p.Withheld == nil || p.Withheld.Value != l) {
		bars = append(bars, &bar{listener: l, refused: true, invalid: !l.valid})
		if l.valid { // it could not listen when start-up ended
			closed = append(closed, l.lacks...)
		}
	}
	d.manager.barrier.set(p.Name, bars)
	if bars != nil && !d.manager.sweeping {
		d.manager.sweeping = true
		d.manager.env.Loop.At(loop.Release, func() {
			d.manager.sweeping = false
			d.manager.barrier.sweep(d.manager.barrier.stops)
		})
	}
	return closed
}

// withheldBar returns the bar of a withheld update and the parts that it closes, or nil.
func withheldBar(p *warm.Pair[*listener]) (_ *bar, closed []config.Closed) {
	w, held := p.Withheld, cmp.Or(p.Active, p.Warming)
	switch {
	case w == nil, w.Value == nil && held == nil:
		return nil, nil
	case w.Value == nil:
		return &bar{listener: held.Value, unread: true}, []config.Closed{{Part: "the whole listener", Cause: config.Finding{Err: w.Err}}}
	case held != nil:
		closed = w.Value.unguardedIn(held.Value, w.Reason())
	}
	return &bar{listener: w.Value, refused: true, overdue: closed != nil}, append(closed, w.Value.lacks...)
}

// stopsAll says whether this version serves nobody.
func (b *bar) stopsAll() bool { return b.closed || b.unread }

func (l *listener) hasLack() bool { return len(l.lacks) > 0 }

// stops says whether this version would deny a connection something that its present chain allows.
func (b *bar) stops(a *arrival) bool {
	if b.stopsAll() {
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

// unguardedIn lists the chains of l that have a guard which their traffic does not meet in the serving version. The reason
// says why l does not serve.
func (l *listener) unguardedIn(serving *listener, reason error) (closed []config.Closed) {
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
				cause := fmt.Errorf("its update %s, and %w", change, reason)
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
