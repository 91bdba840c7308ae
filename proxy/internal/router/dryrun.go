package router

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/stream"
)

// dryRun is an exchange that has no clock, no client and no statistics.
type dryRun struct {
	Exchange
	out       *lds.DryRun
	routeName string
}

// Explain says what [Exchange.Serve] would do with a request, as far as its cluster.
func (rt *Router) Explain(d *lds.DryRun, _ string) {
	x := &dryRun{out: d}
	x.conn = new(Conn)
	x.conn.Open(rt, stream.NewPeer(d.Conn))
	peer := x.conn.peer
	x.ctx, x.random, x.Router, x.Hint = d.Request.Context(), rand.Uint64(), x, x.conn.hint()
	x.Peer, x.Client, x.Start = peer, peer.Remote, time.Now()
	x.Request, x.Protocol, x.Scheme = d.Request, d.Request.Proto, "http"
	if peer.TLS != nil {
		x.Scheme = "https"
	}
	x.Request.URL, x.Request.TLS = &x.url, peer.TLS
	x.upgrade = x.Request.Header.Get("Upgrade")
	if x.Request.Method == http.MethodConnect {
		x.upgrade = route.Connect
	}
	if refusal := x.prepare(rt); refusal != nil {
		x.replies("connection manager", "", "refuses it", refusal)
		return
	}
	x.match()
	if x.runFilters() {
		x.conclude()
	}
}

// prepare normalises the request under a router that has rt's rules, and counters that nobody reads.
func (x *dryRun) prepare(rt *Router) *filter.Reply {
	x.rt = &Router{fc: rt.fc, target: rt.target, trust: rt.trust}
	defer func() { x.rt = rt }()
	unread := new(atomic.Uint64)
	x.rt.stats.badPaths, x.rt.stats.redirectedPaths, x.rt.trust.undetected = unread, unread, unread
	if refusal := x.normalize(); refusal != nil {
		return refusal
	}
	x.table = rt.routes.load()
	return x.forwardHeaders()
}

func (x *dryRun) query() route.Query {
	return route.Query{Info: &x.Info, Head: x.Head(), Random: x.random}
}

// match is [Exchange.findRoute] without the limits, and with notes.
func (x *dryRun) match() {
	if x.rt.routes.scopes != nil {
		had := x.table != nil
		x.findTable()
		if !had && x.table != nil && !x.Internal {
			x.remove(x.table.InternalOnly)
		}
	}
	x.route, x.target, x.Route, x.Cluster, x.steps = nil, nil, nil, nil, x.rt.chain.Steps
	if x.table == nil {
		x.out.Add(lds.Missed, "route table", "", "none has arrived, or no scope matches")
		return
	}
	q := x.query()
	x.route = x.table.Match(q)
	x.routeName = x.table.Explain(x.out, q, x.route)
	if x.route == nil {
		return
	}
	x.out.Note("route", x.routeName, "matches")
	x.Route, x.steps = &x.route.Info, nil
	level := x.route.Chain
	if f := x.route.Forward; f != nil {
		x.target = f.Target(q)
		x.Cluster, level = x.target.Cluster(q.Head), x.target.Chain
		f.ExplainWeights(x.out, q, x.target)
	}
	x.cluster = x.Cluster
	if !x.closed() {
		x.steps = x.table.chains[level].Steps
	}
}

// Reroute is [filter.Router.Reroute].
func (x *dryRun) Reroute() {
	x.out.Note("route", "", "is chosen again, at a filter's request")
	x.match()
}

// runFilters reports whether the request gets past them.
func (x *dryRun) runFilters() bool {
	for last := -1; ; {
		switch reply := x.barred(); {
		case reply == routeClosed:
			x.replies("route", x.routeName, "is closed: "+x.lack(), reply)
			return false
		case reply != nil:
			x.replies("route", x.routeName, "does not allow this upgrade", reply)
			return false
		}
		i := slices.IndexFunc(x.steps, func(s chain.Step) bool { return s.Index > last })
		if i < 0 {
			return true
		}
		step := x.steps[i]
		last = step.Index
		v := step.DryRun(&x.Exchange.Exchange)
		if v.Reply != nil {
			x.replies("filter", step.Name, v.Text, v.Reply)
			return false
		}
		x.out.FetchesCluster = x.out.FetchesCluster || v.FetchesCluster
		if v.Unknown {
			x.out.Skip("filter", step.Name, v.Text)
		} else {
			x.out.Note("filter", step.Name, "%s", v.Text)
		}
	}
}

// conclude is [Exchange.dispatch].
func (x *dryRun) conclude() {
	d := x.out
	switch to := x.route; {
	case to == nil:
		if x.rt.chain.FetchesRoutes {
			d.Untried = append(d.Untried, "routes on demand")
		}
		x.replies("route", "", "none matches", noRoute)
	case to.Redirect != nil:
		x.replies("route", x.routeName, "redirects to "+to.Redirect.Location(&x.Info), &filter.Reply{Status: to.Redirect.Status, Details: "direct_response"})
	case to.Direct != nil:
		x.replies("route", x.routeName, "answers by itself", &filter.Reply{Status: to.Direct.Status, Details: "direct_response"})
	default:
		if x.Cluster == x.cluster || x.Cluster == nil {
			x.Cluster = x.target.Cluster(x.Head())
		}
		if x.rt.handlers[x.Cluster.Name()] != nil {
			d.Outcome = "goes to the program's handler for cluster " + x.Cluster.Name()
			return
		}
		d.Cluster, d.Hint = x.Cluster, x.Hint
		if d.Hint.Subset == nil {
			d.Hint.Subset = x.target.Criteria(&x.Info)
		}
	}
}

// replies ends the run with a local reply.
func (x *dryRun) replies(kind, name, why string, reply *filter.Reply) {
	status := reply.Status
	if reply.Response != nil {
		status = reply.Response.StatusCode
	}
	x.out.Fail(kind, name, "%s; the client gets %d (%s)", strings.TrimSuffix(why, "."), status, reply.Details)
	x.out.Fails = status >= http.StatusBadRequest || reply.GRPC != nil
	if !x.out.Fails {
		x.out.Steps[len(x.out.Steps)-1].Mark = lds.Taken
	}
}

// lack says why the exchange's route is closed.
func (x *Exchange) lack() string {
	if x.route.Lack == nil {
		return "its table cannot be used with this listener's filters, as the log says"
	}
	return x.route.Lack.Error()
}
