package upstream

// Hostless says why a serving cluster may list no host: it makes one for each original destination, or it is closed for
// the reason given. It suits any goroutine.
func (m *Manager) Hostless(name string) (onDemand bool, closed error) {
	v := m.Cluster(name).serving.Load()
	if v == nil {
		return false, nil
	}
	switch set := v.hosts.(type) {
	case *destinations:
		return true, nil
	case *closedSet:
		return false, set.cause
	}
	return false, nil
}
