// Package presence tells a control plane built on go-control-plane which nodes
// are online, and stays right when instances of the control plane crash.
//
// Make a Tracker on a store from the subpackage boltstore (one instance),
// pgstore or etcdstore (many). Give Tracker.Callbacks to the xDS server, and
// ServerOptions to the gRPC server, or ConfigureServer to the net/http server
// that serves it. Tracker.Export and Tracker.Import join zones to a global
// control plane.
//
// # Model
//
// A node is online only while one of its xDS streams is open on a process that
// is alive. Each stream is one record, stored with the session of the process
// that holds it, and the Store knows which sessions are alive. So nothing needs
// to be written when a process dies, and no clock is compared between machines.
//
// Callbacks and imports change the ledger, in memory. One goroutine, the
// writer, moves the ledger's changes to the store. Another follows the store
// into the view, and every read is answered from the view.
//
// # Invariants
//
//   - No two streams share a key, so no late write can undo a newer one.
//   - Online needs a live session, in a view that has not expired.
//   - That a store lists a session does not prove its process alive: a store that
//     stalls or restarts keeps it longer. Only a renewal does, which each reader
//     dates on its own clock. See renewals.
//   - The end of a session does not prove the end of its process: a store that
//     stalls ends sessions too. So the session is doubted, and its nodes are
//     Unknown, until its owner has had time to register again on a steady store.
//   - An imported node is believed only while the subscription that brought it,
//     its link, is open and current. A link is stored before its nodes, and is
//     marked current after them.
//   - No status depends on the chores, which only tidy the store.
package presence
