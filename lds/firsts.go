package lds

// failureKind is what [FilterContext.FirstFailure] tells apart.
type failureKind struct{ listener, kind string }

// FirstFailure reports whether this is the listener's first failure of its kind in the current minute, and so is worth a
// line in the log. The number of kinds in a minute is bounded. It may be called at any time.
func (fc *FilterContext) FirstFailure(kind string) bool {
	return fc.owner.firstFailure(failureKind{fc.Listener, kind})
}
