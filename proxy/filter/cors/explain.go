package cors

import (
	"strconv"
	"sync/atomic"

	"github.com/hearth/hearth/proxy/filter"
)

// explain is [cors.request] with counters that nobody reads.
func (c *cors) explain(x *filter.Exchange) filter.Verdict {
	origin := x.Request.Header.Get("Origin")
	if origin == "" {
		return filter.Verdict{Text: "does not apply: the request has no Origin"}
	}
	dry := cors{policy: c.policy, shared: &shared{valid: new(atomic.Uint64), invalid: new(atomic.Uint64)}}
	v := filter.Verdict{Reply: dry.request(x)}
	switch {
	case dry.allowed.Get(x) != nil:
		v.Text = "allows the origin " + strconv.Quote(origin)
	case c.allows(origin):
		v.Text = "is not enabled for it"
	default:
		v.Text = "does not allow the origin " + strconv.Quote(origin) + ", so a browser withholds the response"
	}
	if v.Reply != nil {
		v.Text += ", and answers the preflight"
	}
	return v
}
