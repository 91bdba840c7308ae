package presence

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// ageingSteps is how often in one Retention an offline node's age is saved.
	ageingSteps = 8
	// maxChores bounds one round, so that new streams do not wait long behind it.
	maxChores = 4 * writeBatch
)

// doChores tidies the store. No status depends on it. One instance is enough,
// so it falls to the live session with the least ID. Every write names the
// revision that it is based on, so a chore that is late does nothing.
func (t *Tracker) doChores(ctx context.Context, session string) error {
	state := t.view.snapshot()
	if state.err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if state.sessions[session] != alive {
		// Either the view lags or the session is gone: ask.
		return t.store.Write(ctx, session, nil)
	}
	for other, liveness := range state.sessions {
		if liveness == alive && other < session {
			return nil
		}
	}
	writes := t.view.markChores()
	for key, n := range state.nodes {
		if len(writes) >= maxChores {
			break
		}
		if key.Zone != "" {
			writes = append(writes, state.importChores(n)...)
		} else {
			writes = append(writes, n.chores(t.opts.History, t.opts.Retention)...)
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return t.store.Write(ctx, session, writes)
}

// chores returns the writes that drop the node's excess history and date the
// subscriptions of lost instances, or else those that age it.
func (n *node) chores(history int, retention time.Duration) []Write {
	var writes []Write
	excess := n.endedCount() - history
	for _, e := range n.entries {
		switch {
		case n.isOpen(e):
		case excess > 0:
			excess--
			writes = append(writes, e.deletion())
		case !e.ended():
			r := e.record
			r.Subscription.Ended, r.Subscription.Reason = now(), InstanceLost
			writes = append(writes, r.write(e.revision))
		}
	}
	if writes != nil || n.liveness != lost {
		return writes
	}
	return n.ageing(retention)
}

// importChores returns the writes that drop what closed links said of a node.
// The last of it stays for as long as the zone is listed and has no current link.
func (s state) importChores(n *node) []Write {
	var writes []Write
	for _, e := range n.entries {
		if zone := s.nodes[e.zone()]; zone == nil || zone.supersedes(e, n) {
			writes = append(writes, e.deletion())
		}
	}
	return writes
}

// supersedes reports whether a zone's node has no more use for an entry of one
// of its imported nodes.
func (n *node) supersedes(e *entry, of *node) bool {
	if link, open := n.links[e.Imported.Link]; open {
		return link.state == linkCurrent && !n.vouchesFor(e)
	}
	return n.reports || e != of.newest
}

// markChores returns the writes that drop each forgotten subscription once it
// has ended, and in a later round its mark.
func (v *view) markChores() []Write {
	v.mu.Lock()
	defer v.mu.Unlock()
	var writes []Write
	for id, mark := range v.marks {
		switch e := v.entries[id]; {
		case len(writes) == maxChores:
			return writes
		case e == nil:
			writes = append(writes, mark.deletion())
		case v.sessions.of(e) == lost:
			writes = append(writes, e.deletion())
		}
	}
	return writes
}

// ageing prunes an offline node, or saves how long it has been offline. The age
// is a sum of spans that single processes measured, so it needs no shared clock
// and outlives restarts. It is kept in the last written record, where any later
// activity of the node hides it.
func (n *node) ageing(retention time.Duration) []Write {
	last := slices.MaxFunc(n.entries, func(a, b *entry) int { return cmp.Compare(a.revision, b.revision) })
	unsaved := time.Since(n.changed)
	switch r := last.record; {
	case r.OfflineFor+unsaved >= retention:
		var writes []Write
		for _, e := range n.entries {
			writes = append(writes, e.deletion())
		}
		return writes
	case unsaved >= retention/ageingSteps:
		r.OfflineFor += unsaved
		return []Write{r.write(last.revision)}
	}
	return nil
}

func (e *entry) deletion() Write { return Write{Key: e.key(), IfRevision: e.revision} }
