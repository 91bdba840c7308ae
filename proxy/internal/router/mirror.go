package router

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"sync"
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

// copies are the mirrored requests of one exchange, which go out once the body is complete. Nil has none.
type copies struct {
	owner    *mirrors
	requests map[*http.Request]*upstream.Cluster
	trailer  http.Header // the original's, which is filled before its body ends
	hint     upstream.Hint
	timeout  time.Duration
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
			req.Host, req.Header = mirror.Host(req.Host), req.Header.Clone()
			delete(req.Header, "Expect")
			mirror.Edits.ApplyInTurn(req.Header, &x.Info)
			requests[req] = mirror.Cluster(x.Head())
		}
	}
	if len(requests) == 0 {
		return nil
	}
	return &copies{&x.rt.mirrors, requests, x.Request.Trailer, x.Hint, cmp.Or(f.timeout, route.DefaultTimeout)}
}

func (c *copies) send(body []byte) {
	if c == nil {
		return
	}
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	if c.owner.ctx.Err() != nil {
		return
	}
	for req, cluster := range c.requests {
		if len(body)+len(c.trailer) > 0 {
			req.GetBody = func() (io.ReadCloser, error) { return &localBody[[]byte]{body}, nil }
			req.Body, _ = req.GetBody()
			req.ContentLength = int64(len(body))
		}
		if len(c.trailer) > 0 {
			req.Trailer, req.ContentLength, req.TransferEncoding = c.trailer.Clone(), -1, chunked
		}
		c.owner.running.Go(func() { c.roundTrip(cluster, req) })
	}
}

// roundTrip discards the outcome, which the cluster's statistics have.
func (c *copies) roundTrip(cluster *upstream.Cluster, req *http.Request) {
	ctx, cancel := context.WithTimeout(upstream.WithHint(c.owner.ctx, c.hint), c.timeout)
	defer cancel()
	if resp, err := cluster.RoundTrip(req.WithContext(ctx)); err == nil {
		if resp.StatusCode != http.StatusSwitchingProtocols { // that body would not heed the timeout
			_, _ = io.Copy(io.Discard, resp.Body)
		}
		resp.Body.Close()
	}
}

// maxReadAhead is the length up to which a body is read before the first attempt, so that the mirrors get it even if no host does.
const maxReadAhead = 16 << 10

// watch returns a body that sends the copies when it has been read to its end, unless it outgrows the limit.
func (c *copies) watch(body io.ReadCloser, length, limit int64) io.ReadCloser {
	if c == nil || length > limit {
		return body
	}
	watched := &mirroredBody{ReadCloser: body, copies: c, limit: limit}
	if length <= 0 || length > maxReadAhead {
		return watched
	}
	whole, err := io.ReadAll(watched)
	if err != nil {
		return body // the exchange has been ended
	}
	return &localBody[[]byte]{whole}
}

type mirroredBody struct {
	io.ReadCloser
	copies *copies // nil once they have been sent or given up
	kept   []byte
	limit  int64
}

func (b *mirroredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.copies == nil || int64(len(b.kept)+n) > b.limit {
		b.copies, b.kept = nil, nil
		return n, err
	}
	b.kept = append(b.kept, p[:n]...)
	if err == io.EOF {
		b.copies.send(b.kept)
		b.copies = nil
	}
	return n, err
}

func (b *mirroredBody) Ready() bool { return httpio.Ready(b.ReadCloser) }
func (b *mirroredBody) Wait()       { httpio.Wait(b.ReadCloser) }
