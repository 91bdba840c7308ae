package pool

import "github.com/hearth/hearth/internal/net/httpio"

// Splice implements [httpio.Splicer].
func (x *transfer) Splice(to httpio.SpliceTarget) int { return httpio.Splice(x.body, to) }
