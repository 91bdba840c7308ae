package presence

import (
	"context"
	"slices"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
)

// Callbacks returns callbacks for one go-control-plane server, which track its
// SotW and delta streams and call next, if that is not nil. Call it again for
// each further server, since each numbers its own streams.
//
// A stream is tracked from its first request that has an id and that next
// accepts, so a client that next turns away leaves no trace. The callbacks
// never wait for the store, and return only next's errors.
func (t *Tracker) Callbacks(next serverv3.Callbacks) serverv3.Callbacks {
	if next == nil {
		next = serverv3.CallbackFuncs{}
	}
	return &callbacks{Callbacks: next, t: t, conns: map[connID]*conn{}}
}

type callbacks struct {
	serverv3.Callbacks // the user's
	t                  *Tracker

	mu    sync.Mutex
	conns map[connID]*conn
}

// connID names a stream: the server numbers SotW and delta streams separately.
type connID struct {
	delta bool
	n     int64
}

// conn is an open gRPC stream. Only the stream's own goroutine uses it.
type conn struct {
	ctx     context.Context
	typeURL string  // implied by the service; empty for ADS
	stream  *stream // nil until the node is known
}

func (c *callbacks) OnStreamOpen(ctx context.Context, n int64, typeURL string) error {
	c.open(ctx, connID{false, n}, typeURL)
	return c.Callbacks.OnStreamOpen(ctx, n, typeURL)
}

func (c *callbacks) OnDeltaStreamOpen(ctx context.Context, n int64, typeURL string) error {
	c.open(ctx, connID{true, n}, typeURL)
	return c.Callbacks.OnDeltaStreamOpen(ctx, n, typeURL)
}

func (c *callbacks) OnStreamClosed(n int64, node *corev3.Node) {
	c.closed(connID{false, n})
	c.Callbacks.OnStreamClosed(n, node)
}

func (c *callbacks) OnDeltaStreamClosed(n int64, node *corev3.Node) {
	c.closed(connID{true, n})
	c.Callbacks.OnDeltaStreamClosed(n, node)
}

func (c *callbacks) OnStreamRequest(n int64, req *discoveryv3.DiscoveryRequest) error {
	err := c.Callbacks.OnStreamRequest(n, req)
	c.request(connID{false, n}, req.GetNode(), err, answer{
		typeURL: req.GetTypeUrl(),
		nonce:   req.GetResponseNonce(),
		version: req.GetVersionInfo(),
		nack:    req.GetErrorDetail() != nil,
		message: req.GetErrorDetail().GetMessage(),
	})
	return err
}

func (c *callbacks) OnStreamDeltaRequest(n int64, req *discoveryv3.DeltaDiscoveryRequest) error {
	err := c.Callbacks.OnStreamDeltaRequest(n, req)
	c.request(connID{true, n}, req.GetNode(), err, answer{
		typeURL: req.GetTypeUrl(),
		nonce:   req.GetResponseNonce(),
		nack:    req.GetErrorDetail() != nil,
		message: req.GetErrorDetail().GetMessage(),
	})
	return err
}

func (c *callbacks) OnStreamResponse(ctx context.Context, n int64, req *discoveryv3.DiscoveryRequest, resp *discoveryv3.DiscoveryResponse) {
	c.Callbacks.OnStreamResponse(ctx, n, req, resp)
	c.response(connID{false, n}, resp.GetTypeUrl(), resp.GetNonce(), resp.GetVersionInfo())
}

func (c *callbacks) OnStreamDeltaResponse(n int64, req *discoveryv3.DeltaDiscoveryRequest, resp *discoveryv3.DeltaDiscoveryResponse) {
	c.Callbacks.OnStreamDeltaResponse(n, req, resp)
	c.response(connID{true, n}, resp.GetTypeUrl(), resp.GetNonce(), resp.GetSystemVersionInfo())
}

// open notes a stream. The server reports its close even if the user refuses it.
func (c *callbacks) open(ctx context.Context, id connID, typeURL string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns[id] = &conn{ctx: ctx, typeURL: typeURL}
}

func (c *callbacks) conn(id connID) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conns[id]
}

func (c *callbacks) closed(id connID) {
	c.mu.Lock()
	cn := c.conns[id]
	delete(c.conns, id)
	c.mu.Unlock()
	if cn == nil || cn.stream == nil {
		return
	}
	reason := Closed
	if cn.ctx.Err() != nil {
		reason = Disconnected
	}
	c.t.ledger.end(cn.stream, reason, "")
}

func (c *callbacks) request(id connID, node *corev3.Node, refusal error, a answer) {
	cn := c.conn(id)
	switch {
	case cn == nil:
	case cn.stream == nil:
		if refusal == nil {
			cn.stream = c.begin(cn.ctx, node, id.delta)
		}
	case refusal != nil:
		c.t.ledger.end(cn.stream, Rejected, refusal.Error())
	default:
		if a.typeURL == "" {
			a.typeURL = cn.typeURL
		}
		c.t.ledger.change(cn.stream, func() bool { return cn.stream.answered(a) })
	}
}

// begin returns nil if the node cannot be tracked.
func (c *callbacks) begin(ctx context.Context, node *corev3.Node, delta bool) *stream {
	opts, key := &c.t.opts, Key{ID: node.GetId()}
	if opts.Identify != nil {
		key.Tenant, key.ID = opts.Identify(ctx, node)
	}
	if err := checkKey(key); err != nil {
		opts.Logger.Debug("presence: not tracking a stream", "error", err)
		return nil
	}
	r := record{Node: key.ID, Tenant: key.Tenant, Subscription: Subscription{Delta: delta}}
	if opts.Describe != nil {
		kind, parent := opts.Describe(node)
		r.Kind, r.Parent = clip(kind, maxNameBytes), clip(parent, maxIDBytes)
	}
	if opts.Payload != nil {
		payload := opts.Payload(ctx, node)
		if len(payload) > maxPayloadBytes {
			opts.Logger.Warn("presence: leaving out a payload that is too long", "tenant", key.Tenant, "id", key.ID, "bytes", len(payload), "limit", maxPayloadBytes)
			payload = nil
		}
		r.Subscription.Payload = slices.Clone(payload)
	}
	return c.t.ledger.begin(r)
}

func (c *callbacks) response(id connID, typeURL, nonce, version string) {
	if cn := c.conn(id); cn != nil && cn.stream != nil {
		c.t.ledger.change(cn.stream, func() bool { return cn.stream.sent(typeURL, nonce, version) })
	}
}
