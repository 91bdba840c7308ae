package xds_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/xds"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	cds = resource.ClusterType
	eds = resource.EndpointType
	lds = resource.ListenerType
	rds = resource.RouteType
)

type (
	rawOptions = xds.WatchOptions[[]byte]
	list       = []string
	versions   = map[string]string
)

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// pass lets fake time go by, and everything come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// serve runs an ADS server in memory, and returns a connection to it.
func serve(t testing.TB, ads discoveryv3.AggregatedDiscoveryServiceServer, opts ...grpc.ServerOption) *grpc.ClientConn {
	srv := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(srv, ads)
	return connect(t, srv)
}

func connect(t testing.TB, srv *grpc.Server) *grpc.ClientConn {
	lis := bufconn.Listen(1 << 16)
	go func() { _ = srv.Serve(lis) }()
	conn := must(grpc.NewClient("passthrough:///test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return lis.DialContext(ctx) })))
	t.Cleanup(func() {
		_ = conn.Close()
		srv.Stop()
	})
	return conn
}

type request = testplane.Request

// plane drives the scripted control plane under synctest, and keeps the client's requests and its log.
type plane struct {
	testplane.Plane
	t     *testing.T
	delta bool
	conn  *grpc.ClientConn
	count int // of responses

	mu       sync.Mutex
	requests []request
	log      strings.Builder
}

func newPlane(t *testing.T, delta bool) *plane {
	p := &plane{t: t, delta: delta}
	p.OnRequest = func(_ *testplane.Stream, r request) {
		if !delta {
			r.Names = slices.Sorted(slices.Values(r.Names))
		}
		p.locked(func() { p.requests = append(p.requests, r) })
	}
	p.conn = connect(t, p.NewServer(grpc.StaticStreamWindowSize(1<<16), grpc.MaxRecvMsgSize(64<<20)))
	return p
}

// variant runs f under synctest.
func variant(t *testing.T, delta bool, f func(*testing.T, *plane)) {
	bubble.Test(t, func(t *testing.T) { f(t, newPlane(t, delta)) })
}

func both(t *testing.T, f func(*testing.T, *plane)) {
	t.Run("sotw", func(t *testing.T) { variant(t, false, f) })
	t.Run("delta", func(t *testing.T) { variant(t, true, f) })
}

func (p *plane) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *plane) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(line)
}

func (p *plane) logged() (text string) {
	p.locked(func() { text = p.log.String() })
	return text
}

func (p *plane) opened() int {
	synctest.Wait()
	return p.Opened()
}

func (p *plane) client(opts xds.Options) *xds.Client {
	opts.Delta, opts.Logger = p.delta, slog.New(slog.NewTextHandler(p, nil))
	if opts.Node == nil {
		opts.Node = &corev3.Node{Id: "node", Cluster: "test"}
	}
	c := must(xds.NewClient(p.conn, opts))
	p.t.Cleanup(c.Close)
	return c
}

// restart ends the stream, forgets its requests, and waits for the next.
func (p *plane) restart() {
	before := p.opened()
	p.locked(func() { p.requests = nil })
	p.Cut()
	for p.opened() == before {
		pass(100 * time.Millisecond)
	}
}

// heard returns the requests since the last call.
func (p *plane) heard() (requests []request) {
	synctest.Wait()
	p.locked(func() { requests, p.requests = p.requests, nil })
	return requests
}

// expect compares the requests since the last call, apart from their nodes, and their versions in delta.
func (p *plane) expect(want ...request) {
	p.t.Helper()
	got := p.heard()
	for i := range got {
		got[i].Node = false
	}
	for i := range want {
		if p.delta {
			want[i].Version = ""
		} else {
			want[i].Held = nil
		}
	}
	equal(p.t, "requests", got, want)
}

func (p *plane) last() request {
	p.t.Helper()
	requests := p.heard()
	if len(requests) == 0 {
		p.t.Fatal("no request")
	}
	return requests[len(requests)-1]
}

// res makes a resource from "name=content". Its bytes are a Cluster's, whatever its type, and its version is the content.
func res(typ, spec string) *discoveryv3.Resource {
	name, content, _ := strings.Cut(spec, "=")
	wire := must(proto.Marshal(&clusterv3.Cluster{Name: name, AltStatName: content}))
	return &discoveryv3.Resource{Name: name, Version: content, Resource: &anypb.Any{TypeUrl: typ, Value: wire}}
}

// send sends "name=content" as resources, and in delta "-name" as removals.
func (p *plane) send(typ string, specs ...string) {
	var resources []*discoveryv3.Resource
	var removed list
	for _, spec := range specs {
		if name, ok := strings.CutPrefix(spec, "-"); ok {
			removed = append(removed, name)
		} else {
			resources = append(resources, res(typ, spec))
		}
	}
	p.push(typ, removed, resources...)
}

// push sends response number N, with the version vN and the nonce nN, and lets the client take it.
func (p *plane) push(typ string, removed list, resources ...*discoveryv3.Resource) {
	synctest.Wait()
	p.count++
	if s := p.Latest(); s != nil {
		response := testplane.Response{Type: typ, Version: fmt.Sprint("v", p.count), Nonce: fmt.Sprint("n", p.count), Resources: resources, Removed: removed}
		_ = s.Send(response) // the client may end the stream because of it
	}
	synctest.Wait()
}

func (p *plane) raw(response proto.Message) {
	_ = p.Latest().SendRaw(response) // the client may end the stream because of it
	synctest.Wait()
}

// watcher records what a watch is told. It rejects each resource whose content starts with "bad": for good,
// unless that is "bad for now".
type watcher struct {
	*xds.Subscription
	t testing.TB

	mu      sync.Mutex
	hook    func() error // runs in each callback
	updates list
	errs    []error
	held    map[string]string
}

func watch(t testing.TB, c *xds.Client, typ string, opts rawOptions) *watcher {
	w := &watcher{t: t, held: map[string]string{}}
	opts.OnError = func(err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.errs = append(w.errs, err)
	}
	w.Subscription = must(xds.WatchRaw(c, typ, opts, w.update))
	return w
}

func (w *watcher) update(u xds.Update[[]byte]) error {
	var words list
	var errs []error
	w.mu.Lock()
	for _, r := range u.Changed {
		var c clusterv3.Cluster
		_ = proto.Unmarshal(r.Value, &c) // a body that does not parse shows as empty
		words = append(words, r.Name+"="+c.GetAltStatName())
		if strings.HasPrefix(c.GetAltStatName(), "bad") {
			errs = append(errs, &xds.ResourceError{Name: r.Name, Err: fmt.Errorf("is %s", c.GetAltStatName()), Final: c.GetAltStatName() != "bad for now"})
		} else {
			w.held[r.Name] = c.GetAltStatName()
		}
	}
	words = append(words, u.Unchanged...)
	for _, name := range u.Removed {
		words = append(words, "-"+name)
		delete(w.held, name)
	}
	slices.Sort(words)
	if u.First {
		words = slices.Insert(words, 0, "first")
	}
	if u.Incomplete {
		words = slices.Insert(words, 0, "incomplete")
	}
	w.updates = append(w.updates, strings.Join(words, " "))
	hook := w.hook
	w.mu.Unlock()
	if hook != nil {
		errs = append(errs, hook())
	}
	return errors.Join(errs...)
}

func (w *watcher) during(hook func() error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hook = hook
}

func (w *watcher) seen() list {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.updates
}

// saw compares the updates since the last call. Each is sorted words: "a=1" is changed, "a" unchanged, and "-a" removed.
func (w *watcher) saw(want ...string) {
	w.t.Helper()
	synctest.Wait()
	w.mu.Lock()
	got := w.updates
	w.updates = nil
	w.mu.Unlock()
	equal(w.t, "updates", got, want)
}

func (w *watcher) errors() (errs []error) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	errs, w.errs = w.errs, nil
	return errs
}

func (w *watcher) holds() map[string]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.held)
}

func (w *watcher) isSynced() bool {
	synctest.Wait()
	select {
	case <-w.Synced():
		return true
	default:
		return false
	}
}
