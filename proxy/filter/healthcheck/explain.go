package healthcheck

import (
	"sync/atomic"

	"github.com/hearth/hearth/proxy/filter"
)

// explain is [healthCheck.request] with counters that nobody reads.
func (h *healthCheck) explain(x *filter.Exchange) filter.Verdict {
	n := new(atomic.Uint64)
	dry := &healthCheck{isCheck: h.isCheck, passThrough: h.passThrough, required: h.required, unhealthy: h.unhealthy, stats: counters{n, n, n, n, n, n, n, n}}
	dry.cached.Store(h.cached.Load())
	reply := dry.request(x)
	return filter.Verdict{Reply: reply, Text: [...]string{
		notACheck:     "does not apply: its headers do not match",
		answered:      "answers it as a health check",
		passedThrough: "passes it on as a health check",
	}[dry.checks.Get(x)]}
}
