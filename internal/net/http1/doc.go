// Package http1 is HTTP/1.1 for both ends of a connection, behind the contracts of package httpio.
//
// # Model
//
// A connection carries one exchange at a time, and a plain one runs on one goroutine: the one that called Serve or
// RoundTrip. It reads a head, which is copied once into a string that all names and values share, and it gathers what
// it writes until Flush. Buffers come from a pool, and a plain socket holds none while it waits.
//
// Only two things need another goroutine. A request's body that is not at hand is sent by one, since the response may
// come first. And a peer's close can only be seen by reading: a timer starts a read ahead on a server whose handler
// takes long, and on a client that stays idle. That timer is never reset or stopped for a request; it fires once in
// watchDelay at most, and looks at the state then. What the read brings waits for the next reader.
//
// A request without a body, on a plain socket, is sent from within the read that awaits its answer: see ask_unix.go. A
// caller that knows a message to be out of use can recycle its stream, whose memory then serves a later one.
//
// A large body of known length can be spliced between two plain sockets. Its last byte is always read, so that every layer
// above sees it end as any other does.
//
// # Invariants
//
//   - A message has one reading. Whatever RFC 9112 lets two parsers frame differently is refused: Content-Length that
//     is repeated, not digits or beside Transfer-Encoding; any coding but one "chunked"; chunks in HTTP/1.0; space
//     before a colon; a folded request; a bare CR anywhere; a bare LF within a chunked body.
//   - Nothing is forwarded as bytes. Every line is written anew from checked parts, and framing is the writer's own.
//   - A connection is used again only if both messages ended exactly. A client's must also be silent: bytes that no
//     request asked for end it, so they can never pass for the next response.
//   - A message that fails never looks complete. The last bytes of a body of known length wait for its end, no last
//     chunk is written, and where a close would end the body the socket is reset.
//   - Memory follows what has arrived, up to the limit on a head, and never an announced length.
package http1
