// Package pool keeps the HTTP connections of one host, under limits that its whole cluster shares.
//
// # Model
//
// A [Pool] is split into partitions, by all that a connection is made for: the protocol, the names and protocols of its
// TLS handshake, and the client that a PROXY header names. A partition has connections, dials and waiting requests. A
// connection has as many slots as its codec has capacity. A request holds one from when it is granted until its response
// has ended or is closed, and that is also how long it counts against max_requests.
//
// After each change, settle restores these invariants:
//   - Nobody waits while a connection of the partition has a free slot.
//   - The dials under way are expected to serve all who wait, unless a limit forbids another.
//   - A connection that is retired gets no request, and is closed with its last.
//
// Connections beyond those are made only when a request comes (see preconnect.go), so a pool without traffic dials nothing.
//
// # Repeats
//
// The codec's error says what the host can have done with a request. If it has certainly not acted, the request is sent
// again. If a connection that had been idle ends without a byte of response, an idempotent request is sent again, once.
// Neither counts as a retry. The body of a repeat comes from GetBody, which a proxy's router supplies; a body without one
// is kept here while it is small.
//
// # Locks
//
// A codec tells the pool of changes with none of its own locks held, and the pool then takes its lock. Under that lock
// the pool asks a codec only for its capacity. A group's lock is taken under a pool's, never the other way round.
package pool
