package router

import "github.com/hearth/hearth/internal/net/httpio"

// Splice implements [httpio.Splicer]. The caller's [Exchange.Wrote] tells the clock.
func (b *hostBody) Splice(to httpio.SpliceTarget) int { return httpio.Splice(b.from, to) }
