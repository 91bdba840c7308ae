// Package middleware runs net/http middleware as a filter, on the public hooks alone.
//
// A handler wraps the rest of the chain in one call, while hooks return. So the handler runs on a goroutine of its own, and
// takes turns with the exchange's:
//
//  1. The Request hook starts it, and waits until it calls next, or begins a response of its own.
//  2. The Response hook gives next the response, which that writes to the handler's ResponseWriter. The hook waits for
//     the head to come out of the handler, and puts a pipe in place of the body.
//  3. The End hook ends whatever the handler waits for, and waits for it to return.
package middleware

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/upstream"
)

// Middleware is proxy.Middleware.
type Middleware = func(next http.Handler) http.Handler

// New returns the filter for a middleware, which may be nil, and for what forRoute returns, if that is not nil.
func New(ctx *filter.Context, wrap Middleware, forRoute func(*anypb.Any) (Middleware, error)) *filter.Filter {
	build := func(r config.Report, wrap Middleware) *filter.Filter {
		if wrap == nil {
			return new(filter.Filter)
		}
		a := &adapter{logger: ctx.Logger.With("filter", ctx.Name)}
		a.handler = wrap(http.HandlerFunc(a.next))
		if a.handler == nil {
			r.Invalid("", "the middleware of filter %s returned a nil handler", ctx.Name)
		}
		return &filter.Filter{Hooks: filter.Hooks{Request: a.request, Response: a.response, End: a.end}}
	}
	f := build(ctx.Report, wrap)
	if forRoute != nil {
		f.PerRoute = func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
			wrap, err := forRoute(typed)
			r.Fail("", err)
			return build(r, wrap)
		}
	}
	return f
}

// adapter is one handler. It is also the key of its call in a request's context.
type adapter struct {
	handler http.Handler
	logger  *slog.Logger
	calls   filter.Slot[*call]
}

// call is one request's way through the handler.
type call struct {
	writer
	cancel   context.CancelFunc
	passed   chan *http.Request  // from next
	answered chan *http.Response // to next
	ended    chan struct{}       // closed by the End hook
	returned chan struct{}       // closed when the handler has
	waiting  bool                // next waits for the response; owned by the exchange's goroutine
}

func (a *adapter) request(x *filter.Exchange) *filter.Reply {
	c := &call{
		writer: newWriter(x.Request.Method),
		passed: make(chan *http.Request), answered: make(chan *http.Response), ended: make(chan struct{}), returned: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(context.WithValue(x.Context(), a, c))
	c.cancel = cancel
	a.calls.Set(x, c)
	req := x.Request.WithContext(ctx)
	req.RemoteAddr = x.Peer.Remote.String()
	go a.run(c, req)

	select {
	case next := <-c.passed:
		c.waiting, x.Request = true, next
		if hint, ok := upstream.HintFrom(next.Context()); ok {
			hint.Downstream, hint.OriginalDst = cmp.Or(hint.Downstream, x.Hint.Downstream), cmp.Or(hint.OriginalDst, x.Hint.OriginalDst)
			x.Hint = hint
		}
		return nil
	case resp := <-c.head:
		if resp == nil {
			panic(http.ErrAbortHandler)
		}
		c.trailerTo(resp)
		return &filter.Reply{Response: resp, Details: "via_middleware"}
	}
}

func (a *adapter) run(c *call, req *http.Request) {
	defer close(c.returned)
	finished := false
	defer func() {
		if finished {
			c.finish()
		} else {
			c.abort()
		}
	}()
	p := guard.Run(func() { a.handler.ServeHTTP(&c.writer, req) })
	finished = p == nil
	if p != nil && p.Cause != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		p.Log(a.logger, "an HTTP filter panicked")
	}
}

// next is the rest of the chain as the handler sees it.
func (a *adapter) next(w http.ResponseWriter, req *http.Request) {
	c, ok := req.Context().Value(a).(*call)
	if !ok {
		panic("proxy: middleware passed on a request whose context does not derive from the one it was given")
	}
	// The router changes the request's fields and its URL.
	own := req.WithContext(req.Context())
	own.URL = new(*req.URL)
	select {
	case c.passed <- own:
	case <-c.committed: // the handler has begun a response of its own
		panic(http.ErrAbortHandler)
	}
	select {
	case resp := <-c.answered:
		c.pass(w, resp)
	case <-c.ended:
		panic(http.ErrAbortHandler)
	}
}

// pass writes a response as a handler would.
func (c *call) pass(w http.ResponseWriter, resp *http.Response) {
	h, body := w.Header(), resp.Body
	defer body.Close()
	for name, values := range resp.Header {
		h[name] = slices.Concat(h[name], values) // the handler may have set some
	}
	w.WriteHeader(resp.StatusCode)
	flush := func() { _ = http.NewResponseController(w).Flush() } // a failure shows in the next write
	if body == http.NoBody {
		if resp.StatusCode == http.StatusSwitchingProtocols {
			c.awaitTunnel()
		}
		return
	}
	if resp.ContentLength < 0 {
		flush() // a stream's first message may be long in coming
	}
	buf := make([]byte, 16<<10)
	for left := resp.ContentLength; ; {
		n, err := body.Read(buf)
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
				panic(http.ErrAbortHandler)
			}
		}
		if err == io.EOF {
			break
		}
		left -= int64(n)
		if left != 0 {
			flush()
		}
		if err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	for name, values := range resp.Trailer {
		h[http.TrailerPrefix+name] = values
	}
}

// awaitTunnel keeps the handler's call open for as long as the tunnel is, unless the handler holds the head back.
func (c *call) awaitTunnel() {
	select {
	case <-c.committed:
		<-c.ended
	default:
	}
}

func (a *adapter) response(x *filter.Exchange, resp *http.Response) {
	c := a.calls.Get(x)
	if c == nil || !c.waiting {
		return
	}
	c.waiting = false
	given := &http.Response{StatusCode: resp.StatusCode, Header: resp.Header, ContentLength: resp.ContentLength, Body: http.NoBody}
	if resp.Body != http.NoBody {
		given.Body = &trailedBody{resp.Body, resp, given}
	}
	resp.Body = http.NoBody
	c.answered <- given
	own := <-c.head
	if own == nil {
		panic(http.ErrAbortHandler)
	}
	resp.StatusCode, resp.Header, resp.ContentLength, resp.Body = own.StatusCode, own.Header, own.ContentLength, own.Body
	c.trailerTo(resp)
}

// trailedBody hands the trailers of one response to another at its end.
type trailedBody struct {
	io.ReadCloser
	from, to *http.Response
}

func (b *trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.to.Trailer = b.from.Trailer
	}
	return n, err
}

func (a *adapter) end(x *filter.Exchange) {
	if c := a.calls.Get(x); c != nil {
		c.cancel()
		c.body.Close()
		close(c.ended)
		<-c.returned
	}
}
