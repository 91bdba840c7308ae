package cds

// Has reports whether a cluster is active or warming. Call it off the control goroutine.
func (m *Manager) Has(name string) bool { return m.set.Has(name) }
