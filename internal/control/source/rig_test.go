package source_test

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
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	clusterservice "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/xds"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const cds = resource.ClusterType

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func parse[M proto.Message](t *testing.T, m M, format string, args ...any) M {
	t.Helper()
	check(t, protoyaml.Unmarshal("test.yaml", fmt.Appendf(nil, format, args...), m))
	return m
}

// plane is go-control-plane's server, in memory.
type plane struct {
	*cache.LinearCache
	lis    *bufconn.Listener
	frozen atomic.Bool // the network drops all bytes and closes nothing

	mu    sync.Mutex
	calls []call
}

type call struct {
	method string
	md     metadata.MD
}

func newPlane(t *testing.T, opts ...grpc.ServerOption) *plane {
	p := &plane{LinearCache: cache.NewLinearCache(cds), lis: bufconn.Listen(1 << 16)}
	p.set("a")
	srv := grpc.NewServer(append(opts, grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		md, _ := metadata.FromIncomingContext(ss.Context())
		p.mu.Lock()
		p.calls = append(p.calls, call{info.FullMethod, md})
		p.mu.Unlock()
		return handle(srv, ss)
	}))...)
	xdsServer := server.NewServer(t.Context(), p, nil)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(srv, xdsServer)
	clusterservice.RegisterClusterDiscoveryServiceServer(srv, xdsServer)
	go func() { _ = srv.Serve(p.lis) }()
	t.Cleanup(srv.Stop)
	return p
}

func (p *plane) set(names ...string) {
	clusters := map[string]types.Resource{}
	for _, name := range names {
		clusters[name] = &clusterv3.Cluster{Name: name}
	}
	p.SetResources(clusters)
}

func (p *plane) heard() []call {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

func (p *plane) dial(ctx context.Context, _ string) (net.Conn, error) {
	if p.frozen.Load() {
		return nil, errors.New("no route")
	}
	conn, err := p.lis.DialContext(ctx)
	return &freezable{conn, &p.frozen}, err
}

type freezable struct {
	net.Conn
	frozen *atomic.Bool
}

func (c *freezable) Write(b []byte) (int, error) {
	if c.frozen.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func (c *freezable) Read(b []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(b); err != nil || !c.frozen.Load() {
			return n, err
		}
	}
}

// newSet makes a Set, by default with the static cluster "cp", and checks its ads_config as the server does.
func newSet(t *testing.T, opts source.Options, ads string, args ...any) *source.Set {
	t.Helper()
	opts.Node, opts.Logger = &corev3.Node{Id: "node", Cluster: "test"}, slog.New(slog.DiscardHandler)
	if opts.Clusters == nil {
		opts.Clusters = []*clusterv3.Cluster{{Name: "cp"}}
	}
	r := config.NewReport()
	if ads != "" {
		opts.ADS = parse(t, new(corev3.ApiConfigSource), ads, args...)
		r.Check(opts.ADS)
	}
	s := source.New(opts, r)
	t.Cleanup(s.Close)
	check(t, r.Err())
	return s
}

func resolve(t *testing.T, s *source.Set, format string, args ...any) (source.Ref, error) {
	t.Helper()
	cs, r := parse(t, new(corev3.ConfigSource), format, args...), config.NewReport()
	r.Check(cs)
	ref := s.Resolve(cs, r)
	return ref, r.Err()
}

func open(t *testing.T, s *source.Set, format string, args ...any) (*xds.Client, func()) {
	t.Helper()
	ref, err := resolve(t, s, format, args...)
	check(t, err)
	c, release, err := s.Open(ref, cds)
	check(t, err)
	return c, release
}

func stat(s *source.Set, name string) uint64 {
	synctest.Wait()
	table := s.Stats()[0]
	for i, column := range table.Columns {
		if column.Name == name {
			return table.Rows[0].Values[i]
		}
	}
	panic(name)
}

// clusters follows the names of a source's clusters.
type clusters struct {
	*xds.Subscription
	mu      sync.Mutex
	held    map[string]bool
	removed []string
	err     error
}

// follow watches the names, or else everything.
func follow(t *testing.T, c *xds.Client, names ...string) *clusters {
	t.Helper()
	f := &clusters{held: map[string]bool{}}
	var err error
	f.Subscription, err = xds.WatchRaw(c, cds, xds.WatchOptions[[]byte]{Wildcard: names == nil, Names: names, OnError: func(err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.err = err
	}}, func(u xds.Update[[]byte]) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, r := range u.Changed {
			f.held[r.Name] = true
		}
		for _, name := range u.Removed {
			delete(f.held, name)
		}
		f.removed, f.err = u.Removed, nil
		return nil
	})
	check(t, err)
	return f
}

// state gives the names held, with spaces between, those removed by the last update, and the error since.
func (f *clusters) state() (held string, removed []string, err error) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(slices.Sorted(maps.Keys(f.held)), " "), f.removed, f.err
}

func (f *clusters) holds(t *testing.T, want string) (lastError error) {
	t.Helper()
	held, _, err := f.state()
	equal(t, fmt.Sprintf("clusters, with the error %v", err), held, want)
	return err
}
