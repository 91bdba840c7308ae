package xds

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Client keeps one xDS stream open and shares it among watches. It is safe for concurrent use.
type Client struct {
	primary, failover Transport // the second may be nil

	opts     Options // with defaults filled in
	nodeSize int
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	wg       sync.WaitGroup

	// mu guards all below, and every kind, entry, use, watch and batch. It is never held across a wait or a call to the
	// embedder. Whoever changes any of them releases it through unlock.
	mu       sync.Mutex
	closed   bool
	kinds    []*kind // in the order first watched
	stream   *stream // nil between streams
	status   Status  // without the parts that Status works out
	failure  error   // what a new watch is told, until the next response
	step     uint64  // counts the holds of mu; what one hold queues for a watch is one batch
	woken    []*watch
	order    []*batch // of the ordered watches, queued or running
	after    []func() // to call once mu is released
	expiries expiries
	limit    bucket
	cache    *cache // nil without a CacheFile
}

// NewClient starts a client on conn, which stays the caller's to close.
func NewClient(conn grpc.ClientConnInterface, opts Options) (*Client, error) {
	if conn == nil {
		return nil, errors.New("xds: the connection is nil")
	}
	opts = opts.withDefaults()
	return newClient(grpcTransport{conn, &opts}, opts)
}

// NewTransportClient starts a client on a source other than a gRPC server. [Options.Method] and
// [Options.MaxResponseSize] then concern only the failover.
func NewTransportClient(t Transport, opts Options) (*Client, error) {
	if t == nil {
		return nil, errors.New("xds: the transport is nil")
	}
	return newClient(t, opts.withDefaults())
}

func newClient(t Transport, opts Options) (*Client, error) {
	switch {
	case opts.MaxRequestSize < 0, opts.MaxResponseSize < 0, opts.MaxStreamAge < 0, opts.BackoffBase < 0, opts.BackoffMax < 0, !(opts.RequestRate >= 0), opts.RequestBurst < 0:
		return nil, errors.New("xds: a size, time or rate in the options is negative")
	}
	node, err := proto.Marshal(opts.Node)
	if err != nil {
		return nil, errors.Join(errors.New("xds: the node cannot be encoded"), err)
	}
	c := &Client{primary: t, opts: opts, nodeSize: len(node), log: opts.Logger}
	if opts.Failover != nil {
		c.failover = grpcTransport{opts.Failover, &c.opts}
	}
	c.limit = bucket{rate: opts.RequestRate, size: float64(opts.RequestBurst), tokens: float64(opts.RequestBurst)}
	if opts.CacheFile != "" {
		c.cache = newCache(c)
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.wg.Go(c.run)
	return c, nil
}

func (o Options) withDefaults() Options {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.MaxResponseSize = cmp.Or(o.MaxResponseSize, DefaultMaxResponseSize)
	o.MaxRequestSize = cmp.Or(o.MaxRequestSize, DefaultMaxRequestSize)
	o.RequestBurst = cmp.Or(o.RequestBurst, 100)
	o.BackoffMax = cmp.Or(o.BackoffMax, 10*min(o.BackoffBase, 24*time.Hour), 30*time.Second)
	o.BackoffBase = min(cmp.Or(o.BackoffBase, 500*time.Millisecond), o.BackoffMax)
	if o.Delta {
		o.Method = cmp.Or(o.Method, discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName)
	}
	o.Method = cmp.Or(o.Method, discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName)
	o.Node = cmp.Or(proto.CloneOf(o.Node), new(corev3.Node))
	for _, feature := range []string{"xds.config.supports-resource-in-sotw", "xds.config.supports-resource-ttl"} {
		if !slices.Contains(o.Node.ClientFeatures, feature) {
			o.Node.ClientFeatures = append(o.Node.ClientFeatures, feature)
		}
	}
	return o
}

// Close ends the stream and every watch, brings the cache up to date, and waits for running callbacks. So a callback
// must not call it.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.expiries.stop()
	for _, k := range c.kinds {
		for _, w := range k.watches {
			w.end()
		}
	}
	c.unlock()
	c.stop()
	c.wg.Wait()
}

// Status describes the connection.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.status
	s.NACKs, s.Pending = slices.Clone(s.NACKs), c.pending()
	s.FromCache = slices.ContainsFunc(c.kinds, func(k *kind) bool { return k.fromCache })
	return s
}

// unlock starts the callbacks that are due, has the sender look for work, and releases mu.
func (c *Client) unlock() {
	c.step++
	c.dispatch()
	if c.stream != nil {
		signal(c.stream.work)
	}
	c.release()
}

// release releases mu, and makes the calls that had to wait for that.
func (c *Client) release() {
	after := c.after
	c.after = nil
	c.mu.Unlock()
	for _, f := range after {
		f()
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (c *Client) kind(typeURL string) *kind {
	for _, k := range c.kinds {
		if k.typ.URL == typeURL {
			return k
		}
	}
	return nil
}

// fail tells every watch that its source has failed. A fault that repeats is logged once.
func (c *Client) fail(err error, level slog.Level) {
	if c.failure == nil || c.failure.Error() != err.Error() {
		c.later(level, "xDS source failed; what is held stays in use", "error", err)
	}
	c.failure, c.status.LastError = err, err
	for _, k := range c.kinds {
		for _, w := range k.watches {
			w.fail(err)
		}
	}
}

// later logs once mu is released, since a handler is the embedder's code.
func (c *Client) later(level slog.Level, msg string, args ...any) {
	c.after = append(c.after, func() { c.log.Log(context.Background(), level, msg, args...) })
}
