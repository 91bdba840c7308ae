package httpio

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// ServerConn is the server's side of one connection. Its methods may be called from any goroutine, also before Serve,
// and all but Serve return at once.
type ServerConn interface {
	// Serve hands each request to h. It returns when the connection can carry no more, every call of h has returned,
	// and what was sent is in the socket. It leaves the socket open and unread, so that its owner can linger; its
	// deadlines may be set. Closing the socket, which a codec may do too, aborts every stream.
	//
	// The error is a *Refusal if the client broke the protocol, [ErrClientGone] if it closed the connection or the
	// socket failed, and nil if the server ended the connection.
	Serve(h Handler) error
	// Meter, which must come before Serve, names who is told of the bytes read from the socket and written to it.
	Meter(transferred func(read, written int))
	// Drain asks the client to leave, and refuses nothing: a GOAWAY with the highest stream id, or Connection: close
	// on the next response.
	Drain()
	// Shutdown takes no new requests, and ends the connection once those that have begun are served: the final GOAWAY.
	Shutdown()
}

// Handler is the connection manager as a codec sees it.
type Handler interface {
	// ServeStream serves one request, on a goroutine that it may block. If it returns before the response has ended,
	// the stream is reset. If the request has not ended by then, its Body fails, and the client is told to stop
	// sending: by RST_STREAM with NO_ERROR, or by the end of the connection. Nothing but the ServerRequest and its Body
	// may be used afterwards.
	ServeStream(s ServerStream)
}

// ServerRequest is a request in the form of HTTP/1.1, whichever version carried it.
//
// The codec sets these fields of Request: Method; RequestURI, the raw path and query, "*", or for CONNECT the
// authority; Host; Proto, ProtoMajor and ProtoMinor; Header; ContentLength, which is -1 if unknown; Body; and Trailer.
// URL is nil.
//
// Header has canonical names, and lacks Host and Transfer-Encoding. Everything else is as it was sent, Content-Length,
// Connection and Expect included; HTTP/2's cookie crumbs are joined. An extended CONNECT is a GET with
// "Connection: upgrade" and an Upgrade header.
//
// Body is [http.NoBody] if the head ended the request, and for CONNECT and extended CONNECT, whose bytes come through
// Tunnel. Otherwise it is a [Body], and Trailer is an empty map, if trailers can come, which is filled before Read
// returns io.EOF. A body that is malformed fails with a *Refusal, and one that is cut short with [ErrClientGone] or
// [ErrClientReset].
type ServerRequest struct {
	http.Request
	Scheme string    // from :scheme or an absolute URL, in lower case; otherwise empty
	Began  time.Time // when the head began to arrive
	// Prompt says that all of the head had arrived then, and EndToEnd that it has no header that concerns only this
	// connection: none that is [ConnectionSpecific], no Expect, and no TE but "trailers". Both only spare work, and a codec
	// may leave them false.
	Prompt, EndToEnd bool
	// Refusal is set if the head is unacceptable. The handler then answers with it, so that it is counted and logged.
	// Header is not nil and Body is NoBody; the other fields hold what could be read.
	Refusal *Refusal
}

// Body is a message's body as a codec delivers it. One goroutine reads it. Any may call Close, which ends a Read or
// Wait that is blocked, and leaves the other direction alone. Read returns io.EOF together with the last bytes if it
// knows of the end by then.
type Body interface {
	io.ReadCloser
	// Ready reports whether Read would return at once. A copier flushes its destination when it would not.
	Ready() bool
	// Wait blocks until Read would return at once, so that a quiet stream need not hold a buffer.
	Wait()
}

// ServerStream is one request and the way back to its client.
//
// Request, Watch and Reset may be called from any goroutine, and the rest from one at a time. The methods that send
// block while the client does not read, and fail once the stream is aborted or reset. None keeps or changes its
// arguments. They leave out fields that are invalid, or that the version forbids; they add no Date or Content-Type.
type ServerStream interface {
	// Request returns the request. The handler may change it.
	Request() *ServerRequest
	// Watch names who is told if the client abandons the stream. If that has happened, w is told at once.
	Watch(w Watcher)
	// WriteInterim sends a 1xx response other than 101 at once. A codec never sends 100 Continue by itself.
	WriteInterim(status int, h http.Header) error
	// WriteHead begins the response. With end, it is the whole response and is sent at once. Otherwise it may wait for
	// Flush or End. A Content-Length in h is binding: more or fewer bytes reset the stream. Bytes for a response that
	// can have no body (to HEAD; 204, 304) are dropped.
	WriteHead(status int, h http.Header, end bool) error
	// Write sends a part of the body, which may wait for Flush or End.
	Write(p []byte) (int, error)
	// Flush sends what waits.
	Flush() error
	// End completes the response, with trailers if there are any, and sends what waits.
	End(trailer http.Header) error
	// Tunnel, in place of WriteHead, accepts an upgrade with 101 (which HTTP/2 sends as 200) or a CONNECT with a 2xx
	// status. The stream lasts until the handler returns, and has ended well if CloseWrite was called.
	Tunnel(status int, h http.Header) (Tunnel, error)
	// Reset aborts the stream so that the client cannot take the response for complete, and ends every call that is
	// blocked on it. It does not block, does not tell the Watcher, and does nothing once the response has been sent.
	Reset()
}

// Tunnel is both directions of a stream after an upgrade or CONNECT. Each Write is sent at once. Close ends the calls
// that are blocked, and aborts the stream unless CloseWrite came first.
type Tunnel interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Abort closes the tunnel so that the client sees a reset, also after CloseWrite.
	Abort()
}

// Watcher hears that a stream was abandoned.
type Watcher interface {
	// Aborted is called at most once, on any goroutine, perhaps with a codec's lock held: it must not block, nor call
	// the stream. The cause is ErrClientGone, ErrClientReset, or a *Refusal if the codec reset the stream itself.
	Aborted(cause error)
}

var (
	// ErrClientGone says that the client's connection has ended.
	ErrClientGone = errors.New("the client's connection has ended")
	// ErrClientReset says that the client has reset the stream.
	ErrClientReset = errors.New("the client has reset the stream")
	// ErrStreamClosed says that this side has reset the stream, ended it, or closed its body.
	ErrStreamClosed = errors.New("the stream is closed")
)

// Refusal says how a peer broke the protocol, or passed a limit.
type Refusal struct {
	Status  int    // for the reply to a client: 400, 408, 426, 431, 501 and so on
	Details string // Envoy's response code details, such as "http1.codec_error"
	Reason  string // in plain words; it never quotes the peer
}

// Error returns the details and the reason.
func (r *Refusal) Error() string { return r.Details + ": " + r.Reason }

// BadRequest returns a refusal with status 400.
func BadRequest(details, reason string) *Refusal {
	return &Refusal{Status: http.StatusBadRequest, Details: details, Reason: reason}
}
