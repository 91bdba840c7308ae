// Package http2 is both sides of an HTTP/2 connection (RFC 9113, and RFC 8441 for upgrades), behind the contracts of
// package httpio. Frames are parsed and headers compressed by golang.org/x/net; the state machine is here.
//
// # Goroutines
//
// A connection has one lock, a reader and a writer. The reader decodes a frame without the lock, then takes it to apply
// the frame. It never waits for a stream or for the writer: what arrives goes into the stream's buffer, and what it
// answers goes into the output. So a PING or a reset always gets through.
//
// A stream's user encodes its own frames, under the lock, into the one output buffer. The writer swaps that for an empty
// one and writes it with a single call. Before it does, it lets other streams run that are ready to, so that under load
// one call carries the frames of many. Only the writer blocks on the socket, and so a reset can free any stream.
//
// A server gives each handler a goroutine to itself, and keeps that for the next stream for a second. A client runs a
// request on its caller's goroutine, with one more only for a body that is not at hand. A connection that is mostly
// idle, such as a health check's, has a writer only while something is queued.
//
// # Streams
//
// A stream is in the connection's table from its head until both directions have ended, or one side resets it. Its two
// directions end apart. What was received stays readable after the stream has closed, and is followed by io.EOF only if
// the peer's END_STREAM came and its Content-Length held. This side sends END_STREAM only under the same conditions;
// every other way out is RST_STREAM.
//
// Of closed streams nothing is kept but the highest that this side has reset. Frames up to that one may have crossed the
// reset, and are dropped; later ones are errors of the connection. DATA there harms no other stream, so its error waits
// until those have ended.
//
// # Flow control and memory
//
// The connection's window is given back as bytes arrive, and a stream's as they are read. So streams that nobody reads
// cannot use up the connection, and each holds at most its own window.
//
// A stream's window that is configured is fixed. Otherwise it starts at 64 KiB, and grows up to 16 MiB while the window,
// and not the reader, limits the stream. All growth on a connection together stays within the connection's window. A
// reader that stalls from the start therefore costs 64 KiB.
//
// Buffers are borrowed when bytes arrive or are queued, and returned when those have gone. Streams wait while the output
// holds 64 KiB, in the order of their coming.
//
// # Faults
//
// A peer's fault is a violation, which has an error code for the peer and Envoy's details for the log. One that concerns
// the connection ends it at once, with GOAWAY. A malformed message resets its stream; unless the options confine it
// there, the connection then takes no new streams, and ends when the others have. Frames that cost the peer less than
// they cost this side are counted in flood.go. A request that is refused without a stream gets no handler, and is
// reported on the reader's goroutine, so that refusals cannot pile up.
//
// # Ending
//
// A connection is retired when it will get no more streams: by GOAWAY, a malformed message, DATA on a closed stream, a
// failed write, or the last stream number. It is ending when it has none left, or has failed. The writer then sends what
// is queued, and interrupts the reader. After that a server's Serve returns with the socket open, and a client closes
// its socket.
package http2
