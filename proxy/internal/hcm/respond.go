package hcm

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// respond sends a response, and reports whether all of it went.
func (x *exchange) respond(resp *http.Response) bool {
	if x.Tunnel() {
		return x.tunnel(resp)
	}
	h := x.client.Header()
	maps.Copy(h, resp.Header)
	if h["Content-Type"] == nil {
		h["Content-Type"] = nil // or net/http adds one
	}
	if h["Content-Length"] == nil && !x.http1 {
		h["Content-Length"] = nil // or net/http adds one to gRPC's trailers-only response
	}
	// What is left of an unread body must never be taken for the next request.
	if leaving := x.conn.leaving(); leaving && !x.http1 {
		x.conn.goAway()
	} else if x.http1 && (leaving || x.last || !x.RequestReceived()) {
		h.Set("Connection", "close")
	}
	x.client.WriteHeader(resp.StatusCode)
	if resp.Body != http.NoBody && !x.copyBody(resp) {
		return false
	}
	if !x.http1 || x.m.protocol.trailers {
		for name, values := range resp.Trailer {
			h[http.TrailerPrefix+name] = values
		}
	}
	// The end of the response, which net/http sends after the handler returns, stays under the idle timeout.
	if idle := x.m.timeouts.streamIdle; idle > 0 && x.http1 {
		_ = x.conn.SetWriteDeadline(time.Now().Add(idle)) // fails only if the client has gone
	}
	return true
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyBody sends each piece as it comes.
func (x *exchange) copyBody(resp *http.Response) bool {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	flush := x.client.(http.Flusher).Flush // both of net/http's writers are
	// A flush would split gRPC's trailers-only response in two.
	for left := resp.ContentLength; ; {
		if left != 0 && !httpio.Ready(resp.Body) {
			flush()
		}
		n, err := resp.Body.Read(buf[:])
		if n > 0 {
			if _, err := x.client.Write(buf[:n]); err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
				return false
			}
			x.Wrote(n)
			left -= int64(n)
		}
		if err != nil {
			if err != io.EOF || x.Sent > 0 && !x.http1 { //nolint:errorlint // an error that wraps EOF is a body cut short
				flush()
			}
			return err == io.EOF //nolint:errorlint // as above
		}
	}
}

// tunnel completes an upgrade or CONNECT, and relays until both sides have finished.
func (x *exchange) tunnel(resp *http.Response) bool {
	_, client, err := http.NewResponseController(x.client).Hijack()
	if err != nil {
		return false
	}
	defer x.conn.release()
	// A bufio.Writer keeps its first error for Flush.
	_, _ = client.WriteString("HTTP/1.1 " + strconv.Itoa(resp.StatusCode) + " " + http.StatusText(resp.StatusCode) + "\r\n")
	_ = resp.Header.Write(client)
	_, _ = client.WriteString("\r\n")
	if client.Flush() != nil {
		return false
	}
	early, _ := client.Peek(client.Reader.Buffered())
	x.Relay(&tunnelEnd{x.conn.Conn, early})
	return true
}

// tunnelEnd is the client's socket, after what it has sent ahead of the answer.
type tunnelEnd struct {
	net.Conn
	early []byte
}

func (t *tunnelEnd) Read(p []byte) (int, error) {
	if len(t.early) == 0 {
		return t.Conn.Read(p)
	}
	n := copy(p, t.early)
	t.early = t.early[n:]
	return n, nil
}

func (t *tunnelEnd) NetConn() net.Conn { return t.Conn }

func (t *tunnelEnd) CloseWrite() error {
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
