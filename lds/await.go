package lds

import (
	"time"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
)

// Await keeps the listener warming until done is called, from any goroutine. Status pages show what is awaited. After
// the timeout (15 s if it is not positive) a new listener starts without it; a replacement goes on waiting.
func (fc *FilterContext) Await(what string, timeout time.Duration) (done func()) {
	if timeout <= 0 {
		timeout = initmgr.DefaultTimeout
	}
	g := &gate{what: initmgr.Wait{Kind: "filter", Name: what}, timeout: timeout}
	fc.needs.gates = append(fc.needs.gates, g)
	return func() { managerOf(fc).env.Loop.Post(g.open) }
}

// gate is one call of [FilterContext.Await], or a wait for an address. It belongs to the loop.
type gate struct {
	what    initmgr.Wait
	timeout time.Duration
	opened  bool
	report  func(error) // to the latest version that waits here
}

func (g *gate) declare(c *warm.Candidate) {
	c.Await(g.what, g.timeout, func(report func(error)) {
		g.report = report
		if g.opened {
			g.open()
		}
	})
}

func (g *gate) open() {
	g.opened = true
	if g.report != nil {
		g.report(nil)
		g.report = nil
	}
}
