package httpio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// ClientConn is the client's end of one connection, in either version of HTTP. It owns the socket that it was made with,
// and closes that as soon as it can carry no more requests and has none under way.
type ClientConn interface {
	// RoundTrip sends a request, which it does not change, and returns the head of the final response. It adds no header
	// but those of framing, and none for a key without values.
	//
	// The request:
	//   - Its target is [Target], and its authority is Host or else URL.Host. The URL may lack a scheme and a host.
	//   - Its body is sent while the response arrives. A ContentLength of 0 with a body means unknown, as does -1,
	//     unless it is [DeclaredEmpty]. Trailer is read when the body has ended, and its keys need not be announced.
	//     A body that fails aborts the request.
	//   - With "Expect: 100-continue" the body is not read until 100 Continue comes, or for [ContinueTimeout].
	//   - The body is closed, perhaps after RoundTrip has returned, unless the error is [ErrUnusable]. RoundTrip never waits
	//     for a read of the body, so Close must be safe beside Read.
	//   - The end of its context aborts the exchange, and [Cause] is the error. It does not end a tunnel.
	//
	// The response:
	//   - Interim responses go to the Got1xxResponse hook of the context's [net/http/httptrace.ClientTrace], on the
	//     goroutine that called RoundTrip.
	//   - Header keeps Connection, Keep-Alive and Content-Length as they came. Trailer is set before Body returns io.EOF.
	//   - Body is [http.NoBody] if the response is already complete. Otherwise Close aborts the exchange unless Read has
	//     met the end, and may interrupt Read. Read returns io.EOF with the last bytes if it can.
	//   - An upgrade looks as it does in HTTP/1.1, in both versions: Connection and Upgrade headers, and status 101. The
	//     Body of that response, and of a 2xx response to CONNECT, is a [ClientTunnel].
	//
	// An error from RoundTrip or the body that is the host's or the network's doing wraps exactly one of the errors below.
	// Any other is the caller's: an invalid request, its body's error, or the end of its context.
	RoundTrip(*http.Request) (*http.Response, error)

	// Capacity is how many requests the connection may carry at a time, with those under way. It can be 0 for a while.
	// Once open is false, it never takes another. Neither blocks nor calls the observer.
	Capacity() (requests int, open bool)

	// Close closes the socket, and so fails what is under way. It may wait briefly to write a goodbye.
	Close() error
}

// ClientObserver hears what happens to a [ClientConn]. A codec holds none of its locks when it calls a method, and may do
// so on any goroutine, also before its constructor has returned.
type ClientObserver interface {
	// Transferred counts bytes read from the socket and written to it.
	Transferred(read, written int)
	// CapacityChanged says that the host may have changed Capacity. Only HTTP/2 calls it. A request can change it too, so
	// look again after each.
	CapacityChanged()
	// Closed is called once, when the socket has been closed. The cause is nil if this side chose to close it, wraps
	// [ErrProtocol] if the host broke the rules, and is otherwise how the host or the network ended it.
	Closed(cause error)
}

// ClientTunnel is the body of a response that turns the exchange into a stream of bytes in both directions.
// Read returns io.EOF only if the host has ended its direction in good form.
type ClientTunnel interface {
	io.ReadWriteCloser
	// CloseWrite ends this side's direction in good form.
	CloseWrite() error
	// Abort closes the tunnel so that the host sees a reset, and not an end.
	Abort()
}

// What a failure says about the request. After the first two, the host has certainly not acted on it.
var (
	// ErrUnusable says that the connection is closed, ending or full. The request and its body are untouched.
	ErrUnusable = errors.New("the connection takes no request")
	// ErrUnprocessed says that none of the request was written, or that the host has said that it dropped it.
	ErrUnprocessed = errors.New("the host did not process the request")
	// ErrNoResponse says that the connection ended before the first byte of the response.
	ErrNoResponse = errors.New("the connection ended without a response")
	// ErrReset says that the host reset the stream, or that the connection ended within the response.
	ErrReset = errors.New("the response was cut short")
	// ErrProtocol says that the response is malformed, or beyond the limits.
	ErrProtocol = errors.New("protocol error")
)

// ErrStreamReset is an [ErrReset] by RST_STREAM, which leaves the connection as it is.
var ErrStreamReset = fmt.Errorf("%w by the host", ErrReset)

// ContinueTimeout is how long a request's body waits for 100 Continue, which a host need not send.
const ContinueTimeout = time.Second

// HasBody reports whether a request has a body, which may yet turn out empty.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Idempotent reports whether a request of this method may be sent again although the host may have acted on it.
func Idempotent(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

// Cause is [context.Cause], but never io.EOF, with which half a body would pass for the whole.
func Cause(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != io.EOF { //nolint:errorlint // only the bare one ends a body
		return cause
	}
	return ctx.Err()
}

// Identity is the TransferEncoding of a request whose ContentLength of 0 is meant, though its body has yet to end.
var Identity = []string{"identity"}

// DeclaredEmpty reports whether a request's body must end without a byte: it has [Identity] and "Content-Length: 0".
func DeclaredEmpty(req *http.Request) bool {
	if req.ContentLength != 0 || len(req.TransferEncoding) != 1 || req.TransferEncoding[0] != Identity[0] {
		return false
	}
	length, ok := ContentLength(req.Header["Content-Length"])
	return ok && length == 0
}
