package router

import "context"

// hostSource is a route table that may have VHDS.
type hostSource interface {
	FetchHost(ctx context.Context, authority string) error
	KeepHost(authority string)
}

// findTable sets the exchange's table. It returns where that comes from, or nil if it is inline or there is none.
func (x *Exchange) findTable() hostSource {
	rs := &x.rt.routes
	if rs.scopes == nil {
		x.table = rs.load()
		if rs.live == nil {
			return nil
		}
		return rs.live
	}
	table, live := rs.scopes.find(x.Head())
	x.table = table
	if live == nil {
		return nil
	}
	return live
}

// findFirstRoute is [Exchange.findRoute] for a request that no filter has seen. Its scope is chosen only now, by headers that
// have been checked for what a client may not say.
func (x *Exchange) findFirstRoute() {
	var hosts hostSource
	switch rs := &x.rt.routes; {
	case rs.scopes != nil:
		x.table = nil
		hosts = x.rematch()
	case rs.live != nil:
		hosts = rs.live
		fallthrough
	default:
		x.findRoute()
	}
	if x.rt.chain.FetchesRoutes {
		x.fetchRoute(hosts)
	}
}

// fetchRoute asks the control plane for the table and the virtual host of a request that has no route, and matches it again.
//
// Envoy does that when the request reaches the on_demand filter, and then runs all filters anew. Here it is done before any
// has run, so that each sees its configuration for the route.
func (x *Exchange) fetchRoute(hosts hostSource) {
	authority := x.Request.Host
	if x.route != nil {
		if hosts != nil {
			hosts.KeepHost(authority)
		}
		return
	}
	if s := x.rt.routes.scopes; s != nil && hosts != nil && x.table == nil {
		x.UpstreamError = s.live.Fetch(x.ctx, s.key(x.Head(), nil))
		hosts = x.rematch()
	}
	if hosts != nil && x.table != nil && x.route == nil {
		x.UpstreamError = hosts.FetchHost(x.ctx, authority)
		x.rematch()
	}
}

func (x *Exchange) rematch() hostSource {
	had := x.table != nil
	hosts := x.findTable()
	if !had && x.table != nil && !x.Internal {
		x.remove(x.table.InternalOnly)
	}
	x.findRoute()
	return hosts
}
