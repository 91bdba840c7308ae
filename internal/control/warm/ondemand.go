package warm

// OnDemand returns the demands for this set's resources. Such a resource is a member like any other, until its name expires. One
// that the set's wildcard lists too stays until both have let go of it. Call it once, before anything is built.
func (s *Set[V]) OnDemand() *Demands {
	d := newDemands(s.env, s.opts.Kind, "on-demand "+s.opts.Service, s.opts.Message)
	d.deliver, d.tooLarge = s.update, s.tooLarge
	d.expire = func(name string) { s.remove([]string{name}, true) }
	s.demands = d
	return d
}

// answerDemand tells those who wait for the name how it stands, unless it is still warming.
func (p *Pair[V]) answerDemand() {
	switch d := p.set.demands; {
	case d == nil:
	case p.Active != nil:
		d.answer(p.Name, nil)
	case p.Warming == nil && p.Rejected != nil:
		d.answer(p.Name, p.Rejected.Err)
	}
}

func (s *Set[V]) answerRemoved(name string) {
	if s.demands != nil {
		s.demands.answer(name, ErrRemoved)
	}
}
