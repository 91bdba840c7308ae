package jwtauthn

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/route"
)

// explain runs the check with a cache and counters of its own, and with the keys that are at hand.
func (a *authn) explain(x *filter.Exchange, choose chooser) filter.Verdict {
	dry, unread := *a, new(atomic.Uint64)
	dry.stats = counters{unread, unread, unread, unread, unread, unread, unread}
	dry.cache, _ = lru.New[string, *token](1) // the size is positive
	c, by := check{authn: &dry, x: x, dry: true}, "as no token is required"
	reply := c.run(func(x *filter.Exchange, head *match.Head) *requirement {
		requires := choose(x, head)
		if requires != nil {
			by = a.origin(x, requires)
		}
		return requires
	})
	switch {
	case c.unfetched:
		return filter.Verdict{Text: "is not tried to the end: it would fetch a key set, " + by, Unknown: true}
	case reply != nil:
		return filter.Verdict{Text: "denies it " + by, Reply: reply}
	}
	return filter.Verdict{Text: "allows it " + by}
}

// origin says where a request's requirement comes from.
func (a *authn) origin(x *filter.Exchange, requires *requirement) string {
	q := route.Query{Info: &x.Info, Head: x.Head()}
	if i := slices.IndexFunc(a.rules, func(r rule) bool { return r.requires == requires && r.match.Matches(q) }); i >= 0 {
		return fmt.Sprintf("by rules[%d]", i)
	}
	for name, named := range a.named {
		if named == requires {
			return fmt.Sprintf("by requirement %q", name)
		}
	}
	return "by filter_state_rules"
}

// withoutFetching returns a provider that has p's current keys, if there are any, as local ones.
func (c *check) withoutFetching(p *provider) *provider {
	if p.remote == nil {
		return p
	}
	own := *p
	own.local, own.remote = nil, nil
	if current := p.remote.current.Load(); current != nil && time.Now().Before(current.expires) {
		own.local = current.keys
	}
	return &own
}
