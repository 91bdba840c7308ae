package lds

import "github.com/hearth/hearth/stats"

// Stats returns a scope for statistics of any name, with labels and histograms. It may be kept and used at any time, and
// is closed with the filter.
func (fc *FilterContext) Stats() *stats.Scope {
	scope := fc.Report.Stats().NewScope()
	fc.OnClose(scope.Close)
	return scope
}
