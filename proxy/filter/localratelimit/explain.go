package localratelimit

import (
	"fmt"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
)

// explain reads the buckets as they are now, and takes nothing from them.
func (l *limiter) explain(x *filter.Exchange) filter.Verdict {
	if l.enabled.Load() == 0 {
		return filter.Verdict{Text: "is not enabled"}
	}
	all := l.buckets
	if all == nil { // those of a new connection
		all = l.plan.newBuckets()
	}
	d := all.decide(&x.Info, l.limits, true)
	if d.bucket == nil {
		return filter.Verdict{Text: "has no bucket for it"}
	}
	rule := "its own bucket"
	if d.limit != nil {
		rule = "the bucket of " + descriptor.Text(d.limit.Describe(&x.Info))
	}
	left, _ := d.bucket.level()
	rule += fmt.Sprintf(", which has %d of %d tokens", left, d.bucket.size)
	switch {
	case !d.refused:
		return filter.Verdict{Text: "allows it by " + rule}
	case l.enforced.Load() == 0:
		l.toHost.Apply(x.Request.Header, &x.Info)
		return filter.Verdict{Text: "is not enforced, but would limit it by " + rule}
	case min(l.enabled.Load(), l.enforced.Load()) < config.Always:
		return filter.Verdict{Text: "limits a share of such requests by " + rule, Unknown: true}
	}
	return filter.Verdict{Text: "limits it by " + rule, Reply: &l.reply}
}
