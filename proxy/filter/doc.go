// Package filter is what an HTTP filter is written against: [Hooks] on an [Exchange], and the [Definition] that builds
// them from configuration. Hearth's own filters are its subpackages, and use nothing else.
//
// # The way of a request
//
// The request is normalised and its route is matched. Then each filter that the route has not disabled gets its Request
// hook called, in the order of http_filters, until one returns a [Reply]. If none does, the router does what the route says.
//
// Whoever made the response, a host or the proxy, the route's header edits apply, and then the Response hooks run in
// reverse order. As in Envoy, that includes the filters whose Request hook was never reached. They do not run if the client
// has gone, nor for a request that is refused before it has a route, or whose route is closed.
//
// When the response has been sent or given up, the End hooks of the same filters run in reverse order, and then the access
// logs are written.
//
// All hooks of an exchange run on one goroutine, and may block it. A hook that panics is logged, and its request gets
// status 500; if the value is [net/http.ErrAbortHandler], the stream is reset. The same goes for a body that a hook has put
// in place. Hooks are shared by all requests: keep what belongs to one in a [Slot].
//
// # Configuration
//
// Build is called for each entry of http_filters that has one of the definition's types. The filter's PerRoute is then
// called for each level of a route table that configures it, from the table down to a weighted cluster, and returns the
// filter for all routes below that level. So nothing is looked up for a request, and a filter that is disabled, or whose
// hooks are nil, costs nothing.
package filter
