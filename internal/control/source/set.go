// Package source turns Envoy's configuration sources into xDS clients: ADS, streams of one type, REST and files.
package source

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

// Options is what a Set needs from the bootstrap and the server.
type Options struct {
	Node     *corev3.Node
	ADS      *corev3.ApiConfigSource // ads_config, or nil
	Clusters []*clusterv3.Cluster    // the bootstrap's static clusters

	// DialCluster connects to a host of a static cluster, with the cluster's TLS, which should offer "h2" by ALPN. It may
	// block until ctx ends.
	DialCluster func(ctx context.Context, name string) (net.Conn, error)
	// RoundTrip sends a request of a REST source to a static cluster. It may block until the request's context ends.
	RoundTrip func(cluster string, req *http.Request) (*http.Response, error)
	// Dial connects to a google_grpc target. The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	Logger          *slog.Logger
	MaxStreamAge    time.Duration
	CacheDir        string
	MaxResponseSize int // for sources that set none; 0 is [xds.DefaultMaxResponseSize]
	// Gate is [xds.Options.Gate] for the ADS client.
	Gate func(typeURL string, timeout time.Duration) (release func())
}

// Set holds a server's sources. It is safe for concurrent use.
type Set struct {
	opts        Options
	ownDialer   bool // the embedder gave none, so the settings of sockets are ours to choose
	clusters    map[string]backing
	ads         *open // nil without a valid ads_config
	adsDelta    bool
	authorities authorities
	start       chan struct{}
	closing     sync.WaitGroup
	writers     writers

	mu      sync.Mutex
	started time.Time
	closed  bool
	open    map[string]*open // by name
	conns   []*conn          // those that Conn has returned
}

// open is a client and the connections that are its alone.
type open struct {
	name   string
	file   bool
	client *xds.Client
	conns  []*conn
	since  time.Time
	users  int
}

func (o *open) close() {
	if o.client != nil {
		o.client.Close()
	}
	for _, c := range o.conns {
		_ = c.Close() // fails only if it is closed already
	}
}

// New returns a Set, even if r, which stands at ads_config, rejects something. The caller closes it.
func New(opts Options, r config.Report) *Set {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	ownDialer := opts.Dial == nil
	if ownDialer {
		opts.Dial = new(net.Dialer).DialContext
	}
	s := &Set{opts: opts, ownDialer: ownDialer, clusters: backings(opts.Clusters), start: make(chan struct{}), open: map[string]*open{}}
	s.opts.Clusters = nil
	if opts.ADS == nil {
		return s
	}
	if api, ok := s.checkStreaming(opts.ADS, r); ok {
		s.adsDelta = api.delta
		var err error
		s.ads, err = s.openStream(adsKey, api, xds.Options{Gate: opts.Gate, CacheFile: s.cacheFile(adsKey)})
		r.Fail("", err)
	}
	return s
}

// Start lets the sources use the network and the cache directory.
func (s *Set) Start() {
	s.mu.Lock()
	first := s.started.IsZero()
	if first {
		s.started = time.Now()
		close(s.start)
	}
	s.mu.Unlock()
	if node := s.opts.Node; first && s.ads != nil && (node.GetId() == "" || node.GetCluster() == "") {
		s.opts.Logger.Warn("the node has no id or no cluster, and control planes expect both")
	}
}

// Open returns the shared client for a source and type. Neither it nor release blocks.
func (s *Set) Open(ref Ref, typeURL string) (c *xds.Client, release func(), err error) {
	if ref.Key() == "" || ref.id == adsID && s.ads == nil {
		return nil, nil, errRejected
	}
	if ref.id == adsID {
		return s.ads.client, func() {}, nil
	}
	id, typ := ref.id.Value(), xdstype.ByURL(typeURL)
	name := id.key
	if !id.aggregated {
		name = cmp.Or(strings.ToLower(typ.Service), typeURL) + " " + name
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, nil, xds.ErrClosed
	}
	o := s.open[name]
	if o == nil {
		o, err = s.openRef(name, id, typ)
		if err != nil {
			return nil, nil, err
		}
		s.open[name] = o
	}
	o.users++
	return o.client, sync.OnceFunc(func() { s.release(o) }), nil
}

func (s *Set) release(o *open) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.users--
	if o.users == 0 && !s.closed {
		delete(s.open, o.name)
		s.closing.Go(o.close)
	}
}

func (s *Set) openRef(name string, id identity, typ *xdstype.Type) (*open, error) {
	if id.file.path != "" {
		log := s.opts.Logger.With("source", name)
		client, err := xds.NewTransportClient(fileTransport{id.file, typ, &s.writers, log}, xds.Options{Delta: true, Start: s.start, Logger: log})
		return &open{name: name, file: true, client: client}, err
	}
	cfg := new(corev3.ApiConfigSource)
	if err := proto.Unmarshal([]byte(id.api), cfg); err != nil {
		return nil, err
	}
	r := config.NewReport()
	api, ok := s.parseAPI(cfg, r)
	if !ok {
		return nil, r.Err()
	}
	var opts xds.Options
	if !typ.Secret || id.aggregated {
		opts.CacheFile = s.cacheFile(name)
	}
	if api.polling != nil {
		return s.openPolling(name, api.polling, typ, opts)
	}
	if !id.aggregated {
		opts.Method = typ.Method(api.delta)
		if opts.Method == "" {
			return nil, fmt.Errorf("%s has no discovery service of its own; use ADS", typ.URL)
		}
	}
	return s.openStream(name, api, opts)
}

// openPolling is openStream for REST. After a failure it polls no later than it would have otherwise.
func (s *Set) openPolling(name string, p *polling, typ *xdstype.Type, opts xds.Options) (*open, error) {
	if typ.RESTPath == "" || s.opts.RoundTrip == nil {
		return nil, fmt.Errorf("%s cannot be fetched by REST", typ.URL)
	}
	opts.Node, opts.Start, opts.Logger = s.opts.Node, s.start, s.opts.Logger.With("source", name)
	opts.BackoffBase, opts.BackoffMax = min(p.refresh, 500*time.Millisecond), p.refresh
	client, err := xds.NewTransportClient(&restTransport{polling: p, typ: typ, roundTrip: s.opts.RoundTrip}, opts)
	return &open{name: name, client: client, since: time.Now()}, err
}

// openStream completes opts, and starts a client with them.
func (s *Set) openStream(name string, api apiSource, opts xds.Options) (*open, error) {
	o := &open{name: name, since: time.Now()}
	for _, service := range api.services {
		c, err := s.connect(service)
		if err != nil {
			s.closing.Go(o.close)
			return nil, err
		}
		o.conns = append(o.conns, c)
	}
	if len(o.conns) > 1 {
		opts.Failover = o.conns[1]
	}
	primary := api.services[0]
	opts.Node, opts.NodeOnFirstMessageOnly, opts.Delta = s.opts.Node, api.nodeOnce, api.delta
	opts.MaxResponseSize, opts.MaxStreamAge = cmp.Or(primary.maxResponse, s.opts.MaxResponseSize), s.opts.MaxStreamAge
	opts.BackoffBase, opts.BackoffMax = primary.backoffBase, primary.backoffMax
	opts.RequestRate, opts.RequestBurst = api.rate, api.burst
	opts.Start, opts.Logger = s.start, s.opts.Logger.With("source", name)
	var err error
	o.client, err = xds.NewClient(o.conns[0], opts)
	if err != nil {
		s.closing.Go(o.close)
		return nil, err
	}
	return o, nil
}

// cacheFile names a stream's cache. Names hold text from the configuration, so all but ADS's are hashed.
func (s *Set) cacheFile(name string) string {
	if s.opts.CacheDir == "" {
		return ""
	}
	if name != adsKey {
		name = "stream-" + digest([]byte(name))
	}
	return filepath.Join(s.opts.CacheDir, name+".cache")
}

// ADS returns the aggregated client, or nil if there is none.
func (s *Set) ADS() *xds.Client {
	if s.ads == nil {
		return nil
	}
	return s.ads.client
}

// ADSIsStateOfTheWorld reports whether there is an ADS stream, and it is not delta. It suits any goroutine.
func (s *Set) ADSIsStateOfTheWorld() bool { return s.opts.ADS != nil && !s.adsDelta }

// Conn returns a connection to the first gRPC service of api, or nil if there is none or r rejects it. Its calls wait
// for [Set.Start], and the Set closes it.
func (s *Set) Conn(api *corev3.ApiConfigSource, r config.Report) grpc.ClientConnInterface {
	if len(api.GetGrpcServices()) == 0 && len(api.GetClusterNames()) == 0 {
		r.Ignore("", "reports have no service to go to")
		return nil
	}
	parsed, ok := s.checkStreaming(api, r)
	if !ok {
		return nil
	}
	if len(parsed.services) > 1 {
		r.Ignore("grpc_services[1]", "failover for reports")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		r.Fail("", xds.ErrClosed)
		return nil
	}
	parsed.services[0].receipts = true // nothing acknowledges a report
	c, err := s.connect(parsed.services[0])
	if err != nil {
		r.Fail("grpc_services[0]", err)
		return nil
	}
	s.conns = append(s.conns, c)
	return c
}

// Close ends every source, and waits for running callbacks. Call it before dropping subscriptions, so that the cache
// keeps them.
func (s *Set) Close() {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		for _, o := range s.all() {
			s.closing.Go(o.close)
		}
		s.closing.Go((&open{conns: s.conns}).close)
	}
	s.mu.Unlock()
	s.closing.Wait()
	s.writers.close()
}
