package router

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/upstream"
)

// mirrors owns the mirrored requests under way. They outlive their originals, but not the router.
type mirrors struct {
	ctx     context.Context
	mu      sync.Mutex // orders the start of a request and the end of ctx
	running sync.WaitGroup
	lent    atomic.Int64 // of mirrorSlack
}

func (m *mirrors) open(fc *lds.FilterContext) {
	ctx, cancel := context.WithCancel(context.Background())
	m.ctx = ctx
	fc.OnClose(func() {
		m.mu.Lock()
		cancel()
		m.mu.Unlock()
		m.running.Wait()
	})
}

// start runs f on a goroutine of its own, unless the router has closed.
func (m *mirrors) start(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.running.Go(f)
	}
}

// copies are the mirrored requests of one exchange. Nil has none.
type copies struct {
	owner     *mirrors
	requests  map[*http.Request]*upstream.Cluster
	trailer   http.Header // the original's, which is filled before its body ends
	hint      upstream.Hint
	timeout   time.Duration
	limit     int64 // the route's buffer limit
	abandoned *atomic.Uint64
}

// prepareMirrors copies the request's head for each mirror that wants it.
func (x *Exchange) prepareMirrors() *copies {
	f := &x.forwarding
	if len(f.Mirrors) == 0 || x.upgrade != "" {
		return nil
	}
	requests := map[*http.Request]*upstream.Cluster{}
	for i := range f.Mirrors {
		if mirror := &f.Mirrors[i]; mirror.Chance.Hit() {
			req := new(http.Request)
			x.copyHead(x.rt.mirrors.ctx, req, new(url.URL))
			req.URL.Scheme, req.URL.Host = "", ""
			if x.secure {
				req.URL.Scheme = "https" // which a cluster without TLS refuses
			}
			req.Host, req.Header = mirror.Host(req.Host), httpio.CloneHeader(req.Header)
			delete(req.Header, "Expect")
			mirror.Edits.ApplyInTurn(req.Header, &x.Info)
			requests[req] = mirror.Cluster(x.Head())
		}
	}
	if len(requests) == 0 {
		return nil
	}
	return &copies{&x.rt.mirrors, requests, x.Request.Trailer, x.Hint, cmp.Or(f.timeout, route.DefaultTimeout), x.Route.BufferLimit, x.rt.stats.abandonedMirrors}
}

// send sends the copies of a request whose body is complete.
func (c *copies) send(body []byte) {
	if c == nil {
		return
	}
	for req, cluster := range c.requests {
		if len(body)+len(c.trailer) > 0 {
			req.GetBody = func() (io.ReadCloser, error) { return &localBody[[]byte]{body}, nil }
			req.Body, _ = req.GetBody()
			req.ContentLength = int64(len(body))
		}
		if len(c.trailer) > 0 {
			req.Trailer, req.ContentLength, req.TransferEncoding = httpio.CloneHeader(c.trailer), -1, chunked
		}
		c.owner.start(func() {
			ctx, cancel := context.WithTimeout(c.owner.ctx, c.timeout)
			defer cancel()
			c.roundTrip(ctx, cluster, req)
		})
	}
}

// stream begins the copies of a request whose body is still arriving, and returns where that is to go.
func (c *copies) stream(length int64) (backlogs []*backlog) {
	for req, cluster := range c.requests {
		ctx, cancel := context.WithCancelCause(c.owner.ctx)
		b := newBacklog(c, cancel)
		req.Body, req.Trailer = b, b.trailer
		setLength(req, length)
		backlogs = append(backlogs, b)
		c.owner.start(func() {
			defer b.finish()
			c.roundTrip(ctx, cluster, req)
		})
	}
	return backlogs
}

// roundTrip discards the outcome, which the cluster's statistics have.
func (c *copies) roundTrip(ctx context.Context, cluster *upstream.Cluster, req *http.Request) {
	if resp, err := cluster.RoundTrip(req.WithContext(upstream.WithHint(ctx, c.hint))); err == nil {
		if resp.StatusCode != http.StatusSwitchingProtocols { // that body would not heed the timeout
			_, _ = io.Copy(io.Discard, resp.Body)
		}
		resp.Body.Close()
	}
}

// maxReadAhead is the length up to which a body is read before the first attempt, so that the mirrors get it even if no host does.
const maxReadAhead = 16 << 10

// watch returns a body that gives the mirrors all that is read of it.
func (c *copies) watch(body io.ReadCloser, req *http.Request) io.ReadCloser {
	if c == nil {
		return body
	}
	// With Expect, the client may keep the body until a host asks for it.
	if length := req.ContentLength; length <= 0 || length > maxReadAhead || req.Header["Expect"] != nil {
		return &mirroredBody{from: body, copies: c, length: length}
	}
	whole, err := io.ReadAll(body)
	if err != nil {
		return body // the exchange has been ended
	}
	c.send(whole)
	return &localBody[[]byte]{whole}
}

// mirroredBody begins its copies at the first read. They are complete only if it is read to its end.
type mirroredBody struct {
	from   io.ReadCloser
	length int64

	mu       sync.Mutex
	copies   *copies // nil once they have begun, or been given up
	backlogs []*backlog
}

func (b *mirroredBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	if err != nil && err != io.EOF { // only the bare one ends a body
		b.abort()
		return n, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.copies != nil {
		b.backlogs, b.copies = b.copies.stream(b.length), nil
	}
	for _, to := range b.backlogs {
		to.add(p[:n], err != nil)
	}
	if err != nil {
		b.backlogs = nil
	}
	return n, err
}

func (b *mirroredBody) abort() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, to := range b.backlogs {
		to.finish()
	}
	b.copies, b.backlogs = nil, nil
}

func (b *mirroredBody) Close() error {
	b.abort()
	return b.from.Close()
}

func (b *mirroredBody) Ready() bool { return httpio.Ready(b.from) }
func (b *mirroredBody) Wait()       { httpio.Wait(b.from) }
