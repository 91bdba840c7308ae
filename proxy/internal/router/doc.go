// Package router is all of Envoy's HTTP connection manager that needs no connection: it takes a request, and gives a response.
//
// # The model
//
// A [Router] is one configured manager. A [Conn] is what the requests of one client share, and an [Exchange] is one request.
// The caller embeds both in its own state, and drives an exchange from one goroutine:
//
//  1. [Exchange.Begin] starts the clock.
//  2. [Exchange.Serve] normalises the request, decides what to believe of the client, matches a route, runs the filters and
//     forwards. [Exchange.Refuse] answers a request that the caller found malformed. Either gives a finished response.
//     An internal redirect goes back to the matching of a route, with a new request and none of the filters' slots.
//  3. The caller sends that, and reports what it wrote with [Exchange.Wrote], or runs a tunnel with [Exchange.Relay].
//  4. [Exchange.End] releases everything, counts the request and logs it. [Exchange.Recycle] may follow.
//
// # Invariants
//
//   - Only the caller's goroutine touches the exchange's Info. A request's body is read by a codec's goroutine, and a
//     response's perhaps by a middleware's; they reach only the clock and atomic fields. Only hedged attempts have
//     goroutines of their own, which end before Serve returns.
//   - Whatever ends an exchange early ends its context, with a cause. Each step that returns looks at that first, so the
//     reply, the flags and the details always name the first cause.
//   - All timeouts of a request run on one [Timer], which later requests may reuse. Once End has stopped the clock, nothing
//     calls the [Client], so the context may be reused too.
//   - A response whose body breaks off never looks complete: the body fails, or for gRPC ends with an error status.
package router
