package lds_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/lds/chainmatcher"
	"github.com/hearth/hearth/proxy"
	declared "github.com/hearth/hearth/stats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	drainTime  = 10 * time.Minute
	patience   = time.Minute
	sayType    = "type.googleapis.com/google.protobuf.StringValue"
	customType = "type.googleapis.com/google.protobuf.BoolValue"
	routedType = "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.Rds"
)

// say is the filters of a chain that answers each line with the text.
func say(text string) string {
	return fmt.Sprintf(`filters: [{name: say, typed_config: {"@type": %s, value: %q}}]`, sayType, text)
}

// routed is the filters of a chain that answers with the name of a route table's first virtual host.
func routed(table string) string {
	return fmt.Sprintf(`filters: [{name: routed, typed_config: {"@type": %s, route_config_name: %s, config_source: {ads: {}}}}]`, routedType, table)
}

// custom is a filter whose factory the test supplies.
const custom = `{name: custom, typed_config: {"@type": ` + customType + `, value: true}}`

func filter(name string) string {
	return fmt.Sprintf(`{name: envoy.filters.listener.%s}`, name)
}

func parse[M proto.Message](m M, format string, args ...any) M {
	if err := protoyaml.Unmarshal("test", fmt.Appendf(nil, format, args...), m); err != nil {
		panic(err)
	}
	return m
}

func socketAddress(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf("{socket_address: {address: %q, port_value: %s}}", host, port)
}

// listener has the given fields beside its name and address.
func listener(name, address, fields string, args ...any) *listenerv3.Listener {
	return parse(new(listenerv3.Listener), "{name: %s, address: %s, %s}", name, socketAddress(address), fmt.Sprintf(fields, args...))
}

// simple is a listener with one chain.
func simple(name, address, chain string) *listenerv3.Listener {
	return listener(name, address, "filter_chains: [{%s}]", chain)
}

func routes(name, answer string) *routev3.RouteConfiguration {
	return parse(new(routev3.RouteConfiguration), `{name: %s, virtual_hosts: [{name: %s, domains: ["*"]}]}`, name, answer)
}

// answering answers each line with the text, and each question with what the filter knows.
func answering(fc *lds.FilterContext, text func() string) lds.Filter {
	return func(_ context.Context, c *lds.Conn) {
		draining := fc.Draining()
		for lines := bufio.NewScanner(c); lines.Scan(); {
			switch lines.Text() {
			case "draining?":
				fmt.Fprintln(c, draining.Err() != nil)
			case "stopping?":
				fmt.Fprintln(c, fc.Stopping().Err() != nil)
			case "type?":
				fmt.Fprintf(c, "%T\n", c.Conn)
			case "destination?":
				fmt.Fprintln(c, c.OriginalDst)
			case "tls?":
				fmt.Fprintln(c, c.ServerName, c.Protocols, c.TLS.NegotiatedProtocol, c.TLS.PeerCertificates[0].DNSNames, c.Certificate.DNSNames)
			case "panic!":
				panic("as asked")
			default:
				fmt.Fprintln(c, text())
			}
		}
	}
}

// rig is a manager, fed by go-control-plane's server.
type rig struct {
	*testing.T
	*lds.Manager
	env     *warm.Env
	network *network // nil for the operating system's
	built   atomic.Int64
	closed  atomic.Int64
	ready   chan error

	cache    cache.SnapshotCache
	snapshot cache.Snapshot
	version  int
	mu       sync.Mutex
	sent     map[string]string // the version of each nonce
	answers  map[string]string // to each version: "" or the text of the NACK
}

// inMemory runs a test on a fake clock and network.
func inMemory(t *testing.T, opts lds.ManagerOptions, test func(*rig)) {
	bubble.Test(t, func(t *testing.T) {
		n := &network{sockets: map[string]*memorySocket{}}
		opts.Bind = n.bind
		r := newRig(t, opts)
		r.network = n
		test(r)
	})
}

func withCustom(factory lds.Factory) lds.ManagerOptions {
	return lds.ManagerOptions{Filters: map[string]lds.Factory{customType: factory}}
}

func newRig(t *testing.T, opts lds.ManagerOptions) *rig {
	r := &rig{T: t, ready: make(chan error, 1)}
	rules := (&config.Env{SkipFilters: []string{"left-out"}, Runtime: new(config.Runtime), Stats: new(declared.Registry)}).NewReport(lds.Fields, proxy.Fields)
	r.env = warm.NewEnv(loop.New(), slog.New(slog.NewTextHandler(t.Output(), nil)), rules)
	report := rules.Fork()
	r.env.Sources = source.New(source.Options{
		Node: &corev3.Node{Id: "node", Cluster: "test"}, Logger: r.env.Log, Dial: r.controlPlane(),
		ADS: parse(new(corev3.ApiConfigSource), `{api_type: GRPC, grpc_services: [{google_grpc: {target_uri: "127.0.0.1:1", stat_prefix: xds}}]}`),
	}, report)
	r.must(report.Err())

	if opts.Filters == nil {
		opts.Filters = map[string]lds.Factory{chainmatcher.TypeURL: chainmatcher.Factory()}
	}
	opts.Filters[sayType], opts.Filters[routedType], opts.DrainTime = r.sayFilter, routedFilter, drainTime
	r.Manager = lds.NewManager(r.env, sds.New(r.env), opts)
	t.Cleanup(func() {
		r.env.Sources.Close()
		r.Close()
		r.env.Loop.Do(r.env.Close)
		r.env.Loop.Close()
		equal(r, "filters closed", r.closed.Load(), r.built.Load())
		if r.network != nil {
			equal(r, "sockets left", len(r.network.sockets), 0)
		}
	})
	return r
}

func (r *rig) sayFilter(fc *lds.FilterContext, cfg *anypb.Any) (lds.Filter, error) {
	var text wrapperspb.StringValue
	r.built.Add(1)
	fc.OnClose(func() { r.closed.Add(1) })
	return answering(fc, text.GetValue), cfg.UnmarshalTo(&text)
}

func routedFilter(fc *lds.FilterContext, cfg *anypb.Any) (lds.Filter, error) {
	var rds hcmv3.Rds
	if err := cfg.UnmarshalTo(&rds); err != nil {
		return nil, err
	}
	from := lds.RouteSource{Name: rds.GetRouteConfigName(), Source: rds.GetConfigSource(), StatPrefix: "test"}
	table := lds.WatchRoutes(fc, from, func(r lds.Report, table *routev3.RouteConfiguration) (string, error) {
		switch name := table.GetVirtualHosts()[0].GetName(); name {
		case "error":
			return "", errors.New("cannot compile")
		case "panic":
			panic("as asked")
		case "lack":
			r.Index("virtual_hosts", 0).Unsupported("name", "that name")
		case "contained":
			r.Index("virtual_hosts", 0).Unsupported("name", "that name")
			r.Index("virtual_hosts", 0).Contain("the virtual host")
		}
		return table.GetVirtualHosts()[0].GetName(), nil
	})
	return answering(fc, func() string {
		if name, ok := table.Load(); ok {
			return name
		}
		return "no routes"
	}), nil
}

func (r *rig) controlPlane() func(context.Context, string, string) (net.Conn, error) {
	r.sent, r.answers = map[string]string{}, map[string]string{}
	r.cache = cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	ln, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.WaitForHandlers(true))
	service := xdsserver.NewServer(context.Background(), r.cache, xdsserver.CallbackFuncs{
		StreamResponseFunc: func(_ context.Context, _ int64, _ *discoveryv3.DiscoveryRequest, resp *discoveryv3.DiscoveryResponse) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.sent[resp.GetNonce()] = resp.GetVersionInfo()
		},
		StreamRequestFunc: func(_ int64, req *discoveryv3.DiscoveryRequest) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			req.VersionInfo = r.sent[req.GetResponseNonce()] // so that what was rejected is not sent again
			r.answers[req.GetVersionInfo()] += req.GetErrorDetail().GetMessage()
			return nil
		},
	})
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, service)
	secretv3.RegisterSecretDiscoveryServiceServer(server, service)
	go server.Serve(ln) //nolint:errcheck // it ends with Stop
	r.Cleanup(server.Stop)
	return func(ctx context.Context, _, _ string) (net.Conn, error) { return ln.DialContext(ctx) }
}

// begin adds the static listeners and begins start-up, whose result goes to r.ready.
func (r *rig) begin(static ...*listenerv3.Listener) (err error) {
	report := r.env.Rules.Fork()
	for _, l := range static {
		r.AddStatic(l, report)
	}
	ref := r.env.Sources.Resolve(parse(new(corev3.ConfigSource), "{ads: {}}"), report)
	if report.Err() != nil {
		return report.Err()
	}
	r.env.Sources.Start()
	r.do(func() {
		if err = r.Start(&ref); err == nil {
			r.env.Start(0, func(err error) { r.ready <- errors.Join(err, r.Accept()) })
		}
	})
	return err
}

// serve starts with these listeners from LDS, and waits until they accept.
func (r *rig) serve(listeners ...types.Resource) {
	r.Helper()
	r.must(r.begin())
	r.ack(listeners...)
	r.must(<-r.ready)
}

// publish makes these all the resources of their type, and returns their version.
func (r *rig) publish(typeURL string, resources ...types.Resource) string {
	r.version++
	r.snapshot.Resources[cache.GetResponseType(typeURL)] = cache.NewResources(strconv.Itoa(r.version), resources)
	r.must(r.cache.SetSnapshot(context.Background(), "node", new(r.snapshot)))
	return strconv.Itoa(r.version)
}

// push is publish that waits for the answer. It returns the text of a NACK.
func (r *rig) push(typeURL string, resources ...types.Resource) (nack string) {
	r.Helper()
	version := r.publish(typeURL, resources...)
	r.eventually("an answer", func() (answered bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		nack, answered = r.answers[version]
		return answered
	})
	return nack
}

func (r *rig) ack(listeners ...types.Resource) {
	r.Helper()
	equal(r, "NACK", r.push(resource.ListenerType, listeners...), "")
}

func (r *rig) nack(want string, listeners ...types.Resource) {
	r.Helper()
	r.matches(r.push(resource.ListenerType, listeners...), want)
}

func (r *rig) do(f func()) { r.env.Loop.Do(f) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) matches(got, pattern string) {
	r.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		r.Fatalf("got %q, want a match of %q", got, pattern)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			r.Fatalf("waited in vain for %s", what)
		}
	}
}

// stat waits for a line of /stats.
func (r *rig) stat(name string, want int) {
	r.Helper()
	line := fmt.Sprintf("\n%s: %d\n", name, want)
	r.eventually(line, func() bool { return strings.Contains(r.statsPage(), line) })
}

func (r *rig) statsPage() string {
	var tables []stats.Table
	r.do(func() { tables = append(r.Stats(), stats.Tables(r.env.Rules.Stats())...) })
	var page strings.Builder
	r.must(stats.WriteText(&page, tables, stats.Query{}))
	return "\n" + page.String()
}

// states sums up the dump of dynamic listeners, as in "a:active+warming b:error".
func (r *rig) states() string {
	var all []string
	r.do(func() {
		for _, l := range r.ListenersDump().GetDynamicListeners() {
			var has []string
			for i, set := range []bool{l.ActiveState != nil, l.WarmingState != nil, l.DrainingState != nil, l.ErrorState != nil} {
				if set {
					has = append(has, []string{"active", "warming", "draining", "error"}[i])
				}
			}
			all = append(all, l.GetName()+":"+strings.Join(has, "+"))
		}
	})
	return strings.Join(all, " ")
}

// addresses returns the addresses of an active listener.
func (r *rig) addresses(name string) (list []string) {
	r.do(func() {
		for _, l := range r.Listeners().GetListenerStatuses() {
			for _, a := range append([]*corev3.Address{l.GetLocalAddress()}, l.GetAdditionalLocalAddresses()...) {
				if s := a.GetSocketAddress(); l.GetName() == name {
					list = append(list, a.GetPipe().GetPath()+strings.TrimSuffix(fmt.Sprintf("%s:%d", s.GetAddress(), s.GetPortValue()), ":0"))
				}
			}
		}
	})
	return list
}

// client is a connection to a listener.
type client struct {
	net.Conn
	lines *bufio.Reader
}

func newClient(conn net.Conn) client { return client{conn, bufio.NewReader(conn)} }

// ask sends a line and returns the answer, or "closed".
func (c client) ask(line string) string {
	_ = c.SetDeadline(time.Now().Add(patience))
	fmt.Fprintln(c, line)
	answer, err := c.lines.ReadString('\n')
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return "hung"
	} else if err != nil {
		return "closed"
	}
	return strings.TrimSpace(answer)
}

func (r *rig) dial(address string) (net.Conn, error) {
	if r.network != nil {
		return r.network.dial(address, address)
	}
	return net.Dial("tcp", address)
}

func (r *rig) open(address string) client {
	r.Helper()
	conn, err := r.dial(address)
	r.must(err)
	r.Cleanup(func() { conn.Close() })
	return newClient(conn)
}

// probe returns what a new connection is answered, or "refused".
func (r *rig) probe(address string) string {
	conn, err := r.dial(address)
	if err != nil {
		return "refused"
	}
	defer conn.Close()
	return newClient(conn).ask("hello")
}

// network is sockets in memory.
type network struct {
	mu      sync.Mutex
	sockets map[string]*memorySocket
	binds   int
	deaf    string // the address at which Listen fails
}

type memorySocket struct {
	network   *network
	address   string
	listening bool
	queue     chan net.Conn
	errs      chan error
	closed    chan struct{}
}

func (n *network) bind(_, address string) (lds.Socket, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sockets[address] != nil {
		return nil, syscall.EADDRINUSE
	}
	n.binds++
	n.sockets[address] = &memorySocket{network: n, address: address, queue: make(chan net.Conn, 128), errs: make(chan error), closed: make(chan struct{})}
	return n.sockets[address], nil
}

// dial connects to one address as though it had been redirected there from another.
func (n *network) dial(address, original string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.sockets[address]
	if s == nil || !s.listening {
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	s.queue <- memoryConn{far, s.Addr(), netip.MustParseAddrPort(original)}
	return near, nil
}

func (s *memorySocket) Listen() error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	if s.listening = s.address != s.network.deaf; !s.listening {
		return syscall.EADDRINUSE
	}
	return nil
}

func (s *memorySocket) Accept() (net.Conn, error) {
	select {
	case conn := <-s.queue:
		return conn, nil
	case err := <-s.errs:
		return nil, err
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *memorySocket) Close() error {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	delete(s.network.sockets, s.address)
	close(s.closed)
	return nil
}

func (s *memorySocket) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(s.address))
}

type memoryConn struct {
	net.Conn
	local    net.Addr
	original netip.AddrPort
}

func (c memoryConn) LocalAddr() net.Addr         { return c.local }
func (c memoryConn) OriginalDst() netip.AddrPort { return c.original }
