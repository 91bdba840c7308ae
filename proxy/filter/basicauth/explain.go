package basicauth

import (
	"strconv"
	"sync/atomic"

	"github.com/hearth/hearth/proxy/filter"
)

// explain is the Request hook with counters that nobody reads.
func (b *basicAuth) explain(x *filter.Exchange) filter.Verdict {
	dry := *b
	dry.allowed, dry.denied = new(atomic.Uint64), new(atomic.Uint64)
	name, refused := b.users.authenticate(x.Request.Header[b.header])
	switch reply := dry.request(x); {
	case reply != nil:
		return filter.Verdict{Text: "denies it: " + refused.text, Reply: reply}
	case refused != nil:
		return filter.Verdict{Text: "allows it by allow_missing"}
	}
	return filter.Verdict{Text: "allows user " + strconv.Quote(name)}
}
