package rbac

import (
	"strconv"
	"sync/atomic"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// explain is [guard.check] with counters that nobody reads.
func (g *guard) explain(info *stream.Info) filter.Verdict {
	text := "enforces no rules"
	if v := g.enforced.decide(info); v != nil {
		text = v.describe()
	}
	if v := g.shadow.decide(info); v != nil {
		text += "; in shadow, it " + v.describe()
	}
	dry := guard{shadow: g.shadow.uncounted(), enforced: g.enforced.uncounted()}
	return filter.Verdict{Text: text, Reply: dry.check(info)}
}

func (g *guard) explainRequest(x *filter.Exchange) filter.Verdict { return g.explain(&x.Info) }

func (g *guard) explainConnection(d *lds.DryRun, name string) {
	info := stream.NewInfo(d.Conn)
	v := g.explain(info)
	d.Conn.Metadata = info.Metadata
	if v.Reply != nil {
		d.Fail("network filter", name, "%s", v.Text)
		return
	}
	d.Note("network filter", name, "%s", v.Text)
}

func (m *mode) uncounted() mode {
	dry := *m
	dry.counters, dry.byPolicy = &counters{allowed: new(atomic.Uint64), denied: new(atomic.Uint64)}, false
	return dry
}

func (v *verdict) describe() string {
	action := "allows it"
	if v.denial != nil {
		action = "denies it"
	}
	if v.policy == "" {
		return action + ", as no policy matches"
	}
	return action + " by policy " + strconv.Quote(v.policy)
}
