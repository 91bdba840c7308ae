package presence

// importNodes changes the nodes that a link has brought, if it is still open.
func (l *ledger) importNodes(link *stream, nodes []Node, removed []Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if link.rec.ended() {
		return
	}
	for _, key := range removed {
		if s := link.nodes[key]; s != nil {
			delete(link.nodes, key)
			s.removed = true
			l.markUrgent(s)
		}
	}
	for _, n := range nodes {
		said := &imported{Link: link.rec.key(), ZoneTenant: link.rec.Tenant, Status: n.Status, Subscriptions: n.Subscriptions}
		s := link.nodes[n.Key()]
		if s == nil {
			s = &stream{rec: record{Node: n.ID, Tenant: n.Tenant, Zone: n.Zone}}
			s.rec.Seq, said.Key = l.nextKey()
			link.nodes[n.Key()] = s
		} else {
			said.Key = s.rec.key()
		}
		s.rec.Kind, s.rec.Parent, s.rec.Imported = n.Kind, n.Parent, said
		l.markUrgent(s)
	}
}

// dropImports spares the store what an ended link has not written yet.
func (l *ledger) dropImports(link *stream) {
	for _, s := range link.nodes {
		delete(l.dirty, s)
	}
	link.nodes = nil
	delete(l.links, link)
}

// setLink changes a link's state, if it is still open. It only becomes current
// in promoteLinks.
func (l *ledger) setLink(link *stream, state linkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	link.caughtUp = state == linkCurrent
	switch {
	case link.rec.ended(), link.rec.Link == state:
	case state == linkCurrent:
		l.wakeWriter()
	default:
		link.rec.Link = state
		l.markUrgent(link)
	}
}

// promoteLinks makes current the links that have caught up. It runs as the
// writer lists what is due, so that the list also has all of their nodes.
func (l *ledger) promoteLinks() {
	for link := range l.links {
		switch {
		case !link.caughtUp || link.rec.Link == linkCurrent:
		case link.offered:
			link.rec.Link = linkCurrent
			l.dirty[link] = true
		default:
			l.wakeWriter() // it is stored before its nodes first
		}
	}
}

// requeueLinks has every import written again, as the store may have lost it.
func (l *ledger) requeueLinks() {
	for link := range l.links {
		if link.rec.Link == linkCurrent {
			link.rec.Link = linkBehind
		}
		for _, s := range link.nodes {
			l.markUrgent(s)
		}
	}
}
