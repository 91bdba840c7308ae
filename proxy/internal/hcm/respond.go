package hcm

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hearth/hearth/proxy/internal/relay"
	"github.com/hearth/hearth/proxy/internal/stream"
)

// respond passes the upstream's response on.
func (f *forwarding) respond(ctx context.Context, w http.ResponseWriter, resp *http.Response, began time.Time) {
	defer f.abandonTry(resp)
	now := time.Now()
	f.clock.touch()
	f.info.Details, f.info.UpstreamProtocol, f.info.ResponseDuration = "via_upstream", protocolName(resp.Proto), now.Sub(f.info.Start)

	server, duplex := resp.Body.(io.ReadWriteCloser)
	switched := duplex && resp.StatusCode == http.StatusSwitchingProtocols && f.upgrade != "" && strings.EqualFold(resp.Header.Get("Upgrade"), f.upgrade)
	if resp.StatusCode < http.StatusOK && !switched {
		f.reply(w, badUpstream)
		return
	}

	h := w.Header()
	removeHopHeaders(resp.Header)
	for name, values := range resp.Header {
		if set := h[name]; len(set) > 0 { // by a middleware
			values = append(set[:len(set):len(set)], values...)
		}
		h[name] = values
	}
	if !f.m.quiet {
		f.set(h, "X-Envoy-Upstream-Service-Time", strconv.FormatInt(now.Sub(began).Milliseconds(), 10))
	}
	f.annotate(h)
	f.info.Status = resp.StatusCode // for %RESPONSE_CODE%; it is final only once WriteHeader has seen it
	f.editResponse(h)
	f.info.Status = 0
	if switched {
		f.tunnel(ctx, w, server)
		return
	}

	if _, ok := h["Content-Length"]; !ok && !f.http1 {
		h["Content-Length"] = nil // or net/http adds one to gRPC's trailers-only response
	}
	w.WriteHeader(resp.StatusCode)
	if resp.Body != http.NoBody {
		f.copyBody(ctx, w, resp)
	}
	if f.info.Trailer = resp.Trailer; !f.http1 || f.m.protocol.trailers {
		for name, values := range resp.Trailer {
			h[http.TrailerPrefix+name] = values
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([maxRead]byte) }}

// copyBody sends each piece as it comes. If the body breaks off, so does the response: it never looks complete.
func (f *forwarding) copyBody(ctx context.Context, w http.ResponseWriter, resp *http.Response) {
	buf := buffers.Get().(*[maxRead]byte)
	defer buffers.Put(buf)
	flush := func() { _ = http.NewResponseController(w).Flush() } // a failure shows in the next write
	var n int
	var err error
	switch {
	case resp.ContentLength == 0 || f.info.Request.Method == http.MethodHead:
		n, err = resp.Body.Read(buf[:]) // a flush would split gRPC's trailers-only response in two
	case resp.ContentLength < 0:
		flush() // a stream's first message may be long in coming
		n, err = resp.Body.Read(buf[:])
	default:
		n, err = readOrFlush(resp.Body, buf[:], flush)
	}
	for left := resp.ContentLength; ; n, err = resp.Body.Read(buf[:]) {
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
				f.clock.cancel(context.Canceled)
				f.cutShort(ctx, err)
			}
		}
		if err == io.EOF { //nolint:errorlint // an error that wraps EOF is a body cut short
			return
		}
		if left -= int64(n); left != 0 {
			flush()
		}
		if err != nil {
			f.cutShort(ctx, err)
		}
	}
}

// headDelay is how long a response's head waits for the start of a body of known length, to share a packet with it.
const headDelay = 25 * time.Millisecond

// readOrFlush reads, and calls flush meanwhile if that takes longer than headDelay.
func readOrFlush(body io.Reader, p []byte, flush func()) (int, error) {
	var late struct {
		sync.WaitGroup
		failure any // a middleware's panic, which must reach the request's goroutine
	}
	late.Add(1)
	timer := time.AfterFunc(headDelay, func() {
		defer late.Done()
		defer func() { late.failure = recover() }()
		flush()
	})
	n, err := body.Read(p)
	if !timer.Stop() {
		if late.Wait(); late.failure != nil {
			panic(late.failure)
		}
	}
	return n, err
}

// cutShort ends a response that has begun, and does not return.
func (f *forwarding) cutShort(ctx context.Context, err error) {
	if reply := f.explain(ctx, err); reply != nil {
		f.note(reply)
		f.info.Details = strings.Replace(f.info.Details, "_before_", "_after_", 1)
	}
	panic(http.ErrAbortHandler)
}

// tunnel completes an upgrade, and relays until both sides have finished.
func (f *forwarding) tunnel(ctx context.Context, w http.ResponseWriter, server io.ReadWriteCloser) {
	f.clock.set(responseLimit, 0)
	f.clock.set(tryIdle, 0)
	h := w.Header()
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		f.m.fc.Logger.Error("an HTTP filter's ResponseWriter does not allow an upgrade: give it an Unwrap method", "error", err)
		clear(h)
		f.reply(w, &localReply{status: http.StatusInternalServerError, details: "upgrade_failed"})
		return
	}
	f.finalize(h, http.StatusSwitchingProtocols)
	h.Set("Connection", "Upgrade")
	h.Set("Upgrade", f.upgrade)
	early, err := switchProtocols(buffered, h, server)
	if err != nil {
		f.cutShort(ctx, err)
	}
	result := relay.Run(ctx, f.conn.Conn, server, f.idle)
	f.info.Received, f.info.Sent = early+result.Received, result.Sent
	if result.Idle {
		f.info.Flag(stream.IdleTimeout)
	}
}

// switchProtocols answers the client, and passes on what it has sent ahead of the answer.
func switchProtocols(client *bufio.ReadWriter, h http.Header, server io.Writer) (int64, error) {
	// A bufio.Writer keeps its first error for Flush.
	_, _ = client.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = h.Write(client)
	_, _ = client.WriteString("\r\n")
	if err := client.Flush(); err != nil {
		return 0, err
	}
	return io.CopyN(server, client, int64(client.Reader.Buffered()))
}
