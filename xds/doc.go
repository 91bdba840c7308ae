// Package xds is an xDS client for resources of any protobuf type, in both variants of the protocol: state of the world
// (SotW) and delta.
//
// Make a [Client] on a gRPC connection or another [Transport], or take a server's, and call [Watch] for each type. The
// client subscribes, answers each response with an ACK or a NACK, and reconnects.
//
// # Model
//
// The client keeps three things apart, and works to make them equal:
//
//   - What the server has sent. For each type (kind, in the code) and name (entry) this is the latest bytes (body), or
//     the fact that the name was removed. Clusters are held packed.
//   - What each watch holds. For each watch and name (use) this is the last body that the callback accepted.
//   - What the server has been told on the current stream (streamState). It is forgotten with the stream.
//
// Nothing is queued that can be worked out from those. A request is made from the state at the moment when the stream
// can take one, and a watch's queue holds the state that each name is to reach, not the steps to it. So a blocked stream
// or a slow callback costs memory for each name, not for each change.
//
// # The way of a response
//
//  1. The receiving goroutine reads it in place, and copies only the resources whose bytes differ (receive.go).
//  2. Under the client's one lock it goes into the entries, and its removals are worked out (intake.go).
//  3. Each watch that it concerns gets a batch (queue.go). The callback runs without the lock, on a goroutine that lasts
//     as long as the batch, and its verdict is recorded for each name (deliver.go).
//  4. With every verdict in, the answer is ready (answer.go), and the sending goroutine takes it (request.go).
//  5. What a watch refused is offered again (retry.go). What it accepted goes to the disk (cache.go).
//
// # Invariants
//
//   - Each resource stands or falls alone. A bad one costs neither its neighbours nor its own last good version.
//   - Every removal that the protocol can express reaches the watches, including those made while the client was
//     disconnected. Nothing is removed on a guess: where client and server may disagree about a name, a new stream lets
//     the server say (claims.go, resend.go).
//   - A version is claimed only if every watch holds exactly that one. Change is detected by bytes, never by version.
//   - A wildcard is synced only by a whole answer, from the server or the cache.
//   - The cache's file holds no credential. It is removed if it cannot be kept current.
//   - Receiving never waits for sending or for a callback, and no code of the embedder runs under the lock.
package xds
