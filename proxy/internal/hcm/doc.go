// Package hcm is Envoy's HTTP connection manager on the side of the client. It gives a connection to a codec, checks each
// request, has package router answer it, and sends the response.
//
// # Model
//
// The listener's goroutine finds out which version of HTTP the client speaks, and then runs the codec. An HTTP/1 request
// is served on that goroutine, and an HTTP/2 request on one of the codec's. The requests of an HTTP/1 connection share
// one context and one timer, until a request is cancelled.
//
// A connection ends in Envoy's three steps, whichever limit or update has started them:
//
//  1. Drain asks the client to leave, and refuses nothing.
//  2. After drain_timeout, Shutdown takes no new request. Those that have begun are served.
//  3. When the codec has returned, the socket lingers, so that the client can read what was sent last.
//
// # Invariants
//
//   - Every request whose head has ended, broken a rule or timed out becomes an exchange, and so is counted and logged.
//   - A stream is ended only if its whole response was sent. Every other way out resets it.
package hcm
