// Package lds runs Envoy listeners for any Go data plane. It owns sockets, filter chain matching, TLS, warming and
// draining; the embedder owns what happens on a connection.
//
// An embedder gives the server a [Factory] for each type of network filter that it implements. The factory is called
// for each place where a listener names that type, and returns the [Filter] that serves connections there. All that
// a factory may ask for is in [FilterContext]. [Manager] and its options are for package server alone.
//
// # The model
//
// Each version of a listener has a front, which is all but its filter chains, and those chains. Both are built off the
// control goroutine and do not change. The next version takes over the ones that its update leaves alone, with their
// connections. Each has a scope: it serves while a version owns it, then drains, and ends with its last connection.
//
// A socket belongs to an address, and passes from version to version. A connection enters the front that its socket points
// to, is inspected, perhaps handed to the listener of its original destination, and enters a chain.
//
// # Invariants
//
//   - A connection is a user of every front or chain whose filters it runs, so no filter closes under it.
//   - Every connection passes the barrier before its chain. That holds the closed parts of all versions, serving or not,
//     so their traffic reaches no older or wider chain, and it cuts the connections that came before.
//   - Factories, filters and their hooks never run on the control goroutine.
package lds
