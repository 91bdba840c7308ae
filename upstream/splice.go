package upstream

import "github.com/hearth/hearth/internal/net/httpio"

// Splice implements [httpio.Splicer].
func (x *trip) Splice(to httpio.SpliceTarget) int { return httpio.Splice(x.body, to) }
