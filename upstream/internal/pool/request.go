package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	h2 "golang.org/x/net/http2"

	h1 "github.com/hearth/hearth/internal/net/http1"
)

// maxSetbacks bounds the repeats of a request that might otherwise go on for ever: after a failure on a new connection,
// or one that the request itself may have caused.
const maxSetbacks = 3

// exchange is one request's way through the pool. Afterwards it is the body of the response.
type exchange struct {
	pool   *Pool
	out    http.Request // the caller's request, adapted
	upload *upload      // nil if there is no body, or GetBody can repeat it
	cancel func()       // ends max_stream_duration's timer; may be nil
	conn   *conn
	// schemeless says that the caller's URL has no scheme, so the connection gives it one.
	schemeless bool
	handedOver bool // an HTTP/1 client has taken out.Body, and closes it
	response
}

// RoundTrip sends the request on a pooled connection. It does not change req, and always closes its body. The response's
// body must be closed; that of a 101 response is an io.ReadWriteCloser with CloseWrite.
//
// A request that meets a connection which died while idle is sent again, unless it is not idempotent and the server
// may have seen it.
func (p *Pool) RoundTrip(req *http.Request, down Downstream) (*http.Response, error) {
	x := &exchange{pool: p, out: *req}
	resp, err := x.run(down)
	if err != nil {
		if x.cancel != nil {
			x.cancel()
		}
		if x.upload != nil {
			x.upload.close()
		} else {
			x.closeBody()
		}
		return nil, err
	}
	if x.upload != nil {
		x.upload.commit()
	}
	resp.Request, resp.TLS = req, x.conn.tls
	x.adopt(resp)
	return resp, nil
}

func (x *exchange) run(down Downstream) (*http.Response, error) {
	if x.out.URL == nil {
		return nil, errors.New("the request has no URL")
	}
	k, err := x.pool.cfg.Options.key(&x.out, down)
	if err != nil {
		return nil, err
	}
	x.prepare()
	for setbacks, first := 0, true; ; first = false {
		if x.out.Context().Err() != nil {
			return nil, fmt.Errorf("%w %w", x.contextError(), ErrWaiting)
		}
		g := x.pool.acquire(x.out.Context(), k)
		if g.err != nil {
			return nil, g.err
		}
		if first && x.pool.cfg.OnRequest != nil {
			x.pool.cfg.OnRequest()
		}
		resp, again, err := x.attempt(g)
		if err == nil {
			return resp, nil
		}
		if g.fresh || again == ifIdempotent {
			setbacks++
		}
		if again == never || setbacks > maxSetbacks || again != untouched && !x.rewind() {
			return nil, x.blame(g.conn, err)
		}
	}
}

func (o *Options) key(req *http.Request, down Downstream) (key, error) {
	k := key{protocol: o.protocol, downstream: down}
	if o.protocol != http1 {
		switch upgrade := len(req.Header["Upgrade"]) > 0; {
		case upgrade && o.protocol == http2:
			return k, fmt.Errorf("an upgrade over HTTP/2: %w", errors.ErrUnsupported)
		case upgrade:
			k.protocol, k.http1Only = http1, o.protocol == negotiated
		case o.protocol == asDownstream && req.ProtoMajor >= 2:
			k.protocol = http2
		case o.protocol == asDownstream:
			k.protocol = http1
		}
	}
	if o.autoSNI || o.autoSAN {
		authority := url.URL{Host: cmp.Or(req.Header.Get(o.sniHeader), req.Host, req.URL.Host)}
		name := strings.ToLower(authority.Hostname())
		if len(name) > 255 || name == "" && o.autoSAN {
			return k, errors.New("the request's authority is not a server name")
		}
		if o.autoSAN {
			k.verifyName = name
		}
		if _, err := netip.ParseAddr(name); err != nil && o.autoSNI {
			k.serverName = name
		}
	}
	return k, nil
}

// prepare adapts the copy of the request to what net/http demands, and to what it would add.
func (x *exchange) prepare() {
	out := &x.out
	if out.Cancel != nil { //nolint:staticcheck // deprecated, but still set
		// An http.Client closes this at the deadline too, and would race the context with an error that names no cause.
		if _, limited := out.Context().Deadline(); limited {
			out.Cancel = nil //nolint:staticcheck // as above
		}
	}
	if d := x.pool.cfg.Options.streamDuration; d > 0 {
		ctx, cancel := context.WithTimeoutCause(out.Context(), d, ErrStreamTimeout)
		*out, x.cancel = *out.WithContext(ctx), cancel
	}
	if _, ok := out.Header["User-Agent"]; !ok {
		header := make(http.Header, len(out.Header)+1)
		maps.Copy(header, out.Header)
		header["User-Agent"] = nil
		out.Header = header
	}
	if out.URL.Host == "" || out.URL.Scheme == "" {
		out.URL, x.schemeless = new(*out.URL), out.URL.Scheme == ""
		out.URL.Host, out.URL.Scheme = cmp.Or(out.URL.Host, out.Host), cmp.Or(out.URL.Scheme, "http")
	}
	if x.hasBody() && out.GetBody == nil {
		x.upload = &upload{source: out.Body, lost: out.ContentLength > maxKeptBytes}
		out.Body = x.upload.reader()
	}
}

// request returns what to give net/http, which may go on reading it after a failure, while rewind replaces the body.
func (x *exchange) request() *http.Request {
	if x.hasBody() {
		return new(x.out)
	}
	return &x.out
}

func (x *exchange) hasBody() bool { return x.out.Body != nil && x.out.Body != http.NoBody }

func (x *exchange) closeBody() {
	if x.out.Body != nil && !x.handedOver {
		x.out.Body.Close()
	}
}

// rewind gets the body ready for another attempt, if it can.
func (x *exchange) rewind() bool {
	switch {
	case x.upload != nil:
		if !x.upload.rewind() {
			return false
		}
		x.out.Body = x.upload.reader()
	case x.hasBody():
		body, err := x.out.GetBody()
		if err != nil {
			return false
		}
		x.closeBody()
		x.out.Body, x.handedOver = body, false
	}
	return true
}

func (x *exchange) idempotent() bool {
	switch x.out.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return x.out.Header["Idempotency-Key"] != nil || x.out.Header["X-Idempotency-Key"] != nil
}

// repeat says why a failed attempt may be made again.
type repeat uint8

const (
	never        repeat = iota
	untouched           // net/http never got the request
	unprocessed         // the server has not acted on it
	ifIdempotent        // the server may have, but that does no harm
)

var errUnusable = fmt.Errorf("%w: the connection takes no requests", ErrReset)

// attempt sends the request on the granted slot, and gives that back if it fails.
func (x *exchange) attempt(g grant) (*http.Response, repeat, error) {
	p, c := x.pool, g.conn
	// A request that could not be repeated is worth a system call.
	if !g.fresh && (!x.idempotent() || x.upload != nil) && c.hungUp() {
		c.broken.Store(true)
		p.release(c, spent)
		return nil, untouched, errUnusable
	}
	if c.h2 && c.streams.Reserve() != nil {
		p.release(c, full)
		return nil, untouched, errUnusable
	}
	if x.schemeless && c.tls != nil && x.out.URL.Scheme != "https" {
		x.out.URL = new(*x.out.URL)
		x.out.URL.Scheme = "https"
	}
	rx, tx := c.rx.Load(), c.tx.Load()
	if body, streamed := x.out.Body.(*uploadReader); streamed && !c.h2 {
		c.sending.Store(body)
		defer c.sending.CompareAndSwap(body, nil)
	}
	x.handedOver = !c.h2
	resp, err := c.client.RoundTrip(x.request())
	if err == nil {
		x.conn = c
		if countValues(resp.Header) <= p.cfg.Options.maxHeaders {
			return resp, never, nil
		}
		resp.Body.Close()
		p.cfg.Stats[CxProtocolError].Add(1)
		p.release(c, c.condition())
		return nil, never, fmt.Errorf("%w: the response has more than %d headers", ErrReset, p.cfg.Options.maxHeaders)
	}

	if errors.Is(err, h1.ErrUnusable) {
		c.broken.Store(true)
	}
	again, found := never, c.condition()
	silent, unsent := c.rx.Load() == rx, c.tx.Load() == tx
	switch {
	case x.out.Context().Err() != nil || x.upload.failed():
	case c.h2 && turnedAway(err):
		again, found, err = unprocessed, full, fmt.Errorf("%w: %w: %w", ErrReset, ErrRefused, err)
	case !c.h2 && !silent && !unsent && !c.broken.Load() && !c.wasCut.Load():
		p.cfg.Stats[CxProtocolError].Add(1)
		err = fmt.Errorf("%w: %w", ErrReset, err)
	case g.fresh || c.wasCut.Load():
	case unsent && c.broken.Load():
		again, err = unprocessed, fmt.Errorf("%w: %w", ErrReset, err)
	case silent && c.lost() && x.idempotent():
		again, found = ifIdempotent, stale
	}
	p.release(c, found)
	return nil, again, err
}

// turnedAway recognises the errors with which net/http says that an HTTP/2 request was not sent, or came after the
// server's GOAWAY. It does not export them.
func turnedAway(err error) bool {
	switch err.Error() {
	case "http2: client conn not usable", "http2: client conn could not be established",
		"http2: Transport received Server's graceful shutdown GOAWAY":
		return true
	}
	return false
}

func countValues(h http.Header) (n int) {
	for _, values := range h {
		n += len(values)
	}
	return n
}

// condition judges the connection after a request has left it.
func (c *conn) condition() condition {
	if c.broken.Load() || !c.h2 && !c.single.Idle() {
		return spent
	}
	return reusable
}

// lost reports whether the connection failed. An HTTP/2 client closes its own only for the server's faults.
func (c *conn) lost() bool { return c.broken.Load() || c.h2 && c.streams.Err() != nil }

func (x *exchange) contextError() error {
	err := h1.Cause(x.out.Context())
	if errors.Is(err, ErrStreamTimeout) {
		x.pool.cfg.Stats[RqMaxDurationReached].Add(1)
	}
	return err
}

// blame counts a failure on c, and marks it with ErrReset if it was not the caller's doing.
func (x *exchange) blame(c *conn, err error) error {
	s := x.pool.cfg.Stats
	stream, isStream := errors.AsType[h2.StreamError](err)
	switch {
	case x.out.Context().Err() != nil:
		s[RqTxReset].Add(1)
		return x.contextError()
	case c.wasCut.Load() && x.pool.isClosed():
		return ErrClosed
	case x.upload.failed():
		s[RqTxReset].Add(1)
		return err
	case errors.Is(err, ErrReset):
	case isStream && stream.Code == h2.ErrCodeRefusedStream:
		err = fmt.Errorf("%w: %w: %w", ErrReset, ErrRefused, err)
	case isStream || x.body != nil || c.lost() || c.wasCut.Load() || c.h2 && strings.Contains(err.Error(), "GOAWAY"):
		err = fmt.Errorf("%w: %w", ErrReset, err)
	default:
		return err
	}
	s[RqRxReset].Add(1)
	return err
}
