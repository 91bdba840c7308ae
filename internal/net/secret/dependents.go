package secret

// Dependents is the connections, of clusters or of listeners, whose peers were checked against validation contexts.
type Dependents struct {
	// Cut cuts those that depend on a holder of which closed is true. It is called on the loop.
	Cut func(closed func(*Holder) bool)
	// CutByFiles cuts those whose validation context is closed by its files, and returns the lack of each resource that has
	// such a context. It is called off the loop.
	CutByFiles func() map[string]error
}
