package lb

// Panicking reports whether a priority that has hosts and takes traffic is in panic, in the cluster or in a subset that is
// in use. It is false before the first pick.
func (b *Balancer[H]) Panicking() bool {
	p := b.picker.Load()
	return p != nil && (p.whole.panicking() || p.subsets.panicking())
}

// panicking is false for a nil pool.
func (p *pool[H]) panicking() bool {
	if p == nil {
		return false
	}
	for i := range p.tiers {
		if p.load.Panic[i] && len(p.tiers[i].selection) > 0 && p.load.Healthy[i]+p.load.Degraded[i] > 0 {
			return true
		}
	}
	return false
}

// panicking is false for nil subsets.
func (s *subsets[H]) panicking() bool {
	if s == nil {
		return false
	}
	found := s.all.panicking() || s.byDefault.panicking()
	for n := range s.roots {
		found = found || s.roots[n].panicking()
	}
	return found
}

func (node *subset[H]) panicking() bool {
	for _, child := range node.children {
		if child.panicking() {
			return true
		}
	}
	return node.pool.value.Load().panicking()
}
