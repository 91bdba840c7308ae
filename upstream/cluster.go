package upstream

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// Cluster is a handle that follows one cluster name through updates and removal. It is safe for concurrent use.
type Cluster struct {
	serving  atomic.Pointer[Version]  // nil while the name is unknown
	warming  atomic.Pointer[Version]  // nil unless one has been admitted, and does not serve yet
	shortcut atomic.Pointer[shortcut] // nil unless picks can take the short way
	manager  *Manager
	name     string
	counters atomic.Pointer[counters] // nil until there is something to count

	panicking atomic.Bool
	panicDue  atomic.Bool // the loop has been asked to look for panic
	missed    atomic.Bool // it was fetched as an aggregate's member, and has not come

	mu       sync.Mutex
	watchers map[chan<- struct{}]struct{}

	// The loop owns the rest.
	versions   []*Version // those that are open
	updates    updateCounts
	hadTraffic bool
}

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.name }

// Exists reports whether a warm cluster has the name at present.
func (c *Cluster) Exists() bool { return c.serving.Load() != nil }

// Pick chooses a host, and never waits. The caller ends the pick with exactly one call of its Done, Admit, Dial or RoundTrip.
func (c *Cluster) Pick(h Hint) (Pick, error) { return c.take(&h, nil) }

// PickFor is Pick for an HTTP request, which can name its host: in a header under use_http_header or override_host,
// and by its authority in a dynamic forward proxy. It waits, within the request's context, while a new name is resolved there,
// while every host has its max_requests, and as [Cluster.AwaitWarm] does.
func (c *Cluster) PickFor(req *http.Request, h Hint) (Pick, error) { return c.take(&h, req) }

// AwaitPick is Pick for a caller that can wait, and has no HTTP request. It waits, within ctx, while every host has its
// max_requests, and as [Cluster.AwaitWarm] does.
func (c *Cluster) AwaitPick(ctx context.Context, h Hint) (Pick, error) {
	return c.pickInLine(ctx, &h, nil)
}

// Dial picks a host with the context's hint and connects to it. See [Pick.Dial].
func (c *Cluster) Dial(ctx context.Context) (net.Conn, error) {
	h := hintFrom(ctx)
	p, err := c.pickInLine(ctx, &h, nil)
	if err != nil {
		return nil, err
	}
	return p.Dial(ctx, h)
}

// RoundTrip picks a host with the hint in the request's context and sends the request. See [Pick.RoundTrip].
// Here the pick also ends with the context, as a request of [http.Transport] does, and an https URL fails with
// [ErrPlaintext] unless the host is reached over TLS.
func (c *Cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	h := hintFrom(req.Context())
	p, err := c.take(&h, req)
	if err != nil {
		closeBody(req)
		return nil, err
	}
	if req.URL != nil && strings.EqualFold(req.URL.Scheme, "https") && !p.host.route().socket().IsTLS() {
		closeBody(req)
		p.carry()
		p.release()
		return nil, p.wrap(ErrPlaintext)
	}
	resp, err := p.RoundTrip(req, h)
	if err != nil {
		return nil, err
	}
	if x, ok := resp.Body.(*trip); ok {
		x.watch()
	}
	return resp, nil
}

// HashPolicy returns the cluster's own hash policy, which replaces a route's, or nil. PickFor and RoundTrip apply it
// themselves when the hint has no hash.
func (c *Cluster) HashPolicy() *HashPolicy {
	if v := c.serving.Load(); v != nil {
		return v.hash
	}
	return nil
}

func (c *Cluster) refuse(err error) error { return c.manager.failure(c.name, nil, err) }

// ensure returns what p points to, and first makes it if there is nothing. Of callers that race, one wins.
func ensure[T any](p *atomic.Pointer[T], build func() *T) *T {
	for {
		if v := p.Load(); v != nil {
			return v
		}
		p.CompareAndSwap(nil, build())
	}
}

func zero[T any]() *T { return new(T) }
