package presence_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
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
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/boltstore"
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(instanceEnv); spec != "" {
		fmt.Fprintln(os.Stderr, runInstance(spec))
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(id, kind, parent string) *corev3.Node {
	return &corev3.Node{Id: id, Cluster: kind, Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{"parent": structpb.NewStringValue(parent)}}}
}

func describe(n *corev3.Node) (kind, parent string) {
	return n.GetCluster(), n.GetMetadata().GetFields()["parent"].GetStringValue()
}

func openBolt(t testing.TB) *boltstore.Store {
	t.Helper()
	s, err := boltstore.Open(filepath.Join(t.TempDir(), "presence.db"))
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func track(t testing.TB, s presence.Store, opts presence.Options) *presence.Tracker {
	t.Helper()
	opts.Describe, opts.Logger = describe, slog.New(slog.DiscardHandler)
	tracker, err := presence.New(s, opts)
	must(t, err)
	t.Cleanup(func() { _ = tracker.Close() })
	return tracker
}

// settle lets fake time pass until every write, chores included, is done.
func settle() {
	time.Sleep(3 * time.Second)
	synctest.Wait()
}

type statuses map[string]presence.Status

// nameOf is a node's id, or ZONE/TENANT/ID if it has more of a key.
func nameOf(n presence.Node) string {
	if n.Zone == "" && n.Tenant == "" {
		return n.ID
	}
	return n.Zone + "/" + n.Tenant + "/" + n.ID
}

func statusesOf(nodes []presence.Node) statuses {
	got := statuses{}
	for _, n := range nodes {
		got[nameOf(n)] = n.Status
	}
	return got
}

func wantStatuses(t *testing.T, tracker *presence.Tracker, want statuses) {
	t.Helper()
	settle()
	if diff := cmp.Diff(want, statusesOf(tracker.List())); diff != "" {
		t.Fatalf("statuses (-want +got):\n%s", diff)
	}
	for id, status := range want {
		key := presence.Key{ID: id}
		if parts := strings.Split(id, "/"); len(parts) == 3 {
			key = presence.Key{Zone: parts[0], Tenant: parts[1], ID: parts[2]}
		}
		if n, ok := tracker.Lookup(key); !ok || n.Status != status {
			t.Fatalf("Lookup(%q) = %+v, %v; want %s", id, n, ok, status)
		}
	}
}

// history describes a node's subscriptions as "instance:reason".
func history(n presence.Node) []string {
	var out []string
	for _, s := range n.Subscriptions {
		out = append(out, s.Instance+":"+string(s.Reason))
	}
	return out
}

func wantHistory(t *testing.T, tracker *presence.Tracker, id string, want ...string) presence.Node {
	t.Helper()
	settle()
	n, _ := tracker.Get(id)
	if diff := cmp.Diff(want, history(n)); diff != "" {
		t.Fatalf("history of %s (-want +got):\n%s", id, diff)
	}
	return n
}

// connect makes the calls that a server makes for a new stream, and returns
// what closes the stream.
func connect(t testing.TB, tracker *presence.Tracker, node *corev3.Node) func() {
	t.Helper()
	cb := tracker.Callbacks(nil)
	must(t, cb.OnStreamOpen(context.Background(), 1, resourcev3.AnyType))
	must(t, cb.OnStreamRequest(1, &discoveryv3.DiscoveryRequest{Node: node, TypeUrl: resourcev3.ClusterType}))
	return func() { cb.OnStreamClosed(1, node) }
}

// leased is a link whose sessions behave as those of a store with the default lease.
func leased(s presence.Store) *link {
	return &link{Store: s, trust: 3 * time.Second, lease: 10 * time.Second}
}

// watchFor fails the test if a node ever has a status, until it is stopped.
func watchFor(t *testing.T, tracker *presence.Tracker, status presence.Status) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		for e := range tracker.Watch(ctx) {
			if e.Node.Status == status {
				t.Errorf("%s is %s: %q", nameOf(e.Node), status, history(e.Node))
				return
			}
		}
	})
	stop = func() { cancel(); watching.Wait() }
	t.Cleanup(stop)
	return stop
}

// controlPlane is go-control-plane's server, giving every node one cluster.
type controlPlane struct {
	*grpc.Server
	cache cachev3.SnapshotCache
}

func (*controlPlane) ID(*corev3.Node) string { return "" }

func newControlPlane(cb serverv3.Callbacks, opts ...grpc.ServerOption) *controlPlane {
	cp := &controlPlane{Server: grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)}
	cp.cache = cachev3.NewSnapshotCache(false, cp, nil)
	cp.push("1")
	xds := serverv3.NewServer(context.Background(), cp.cache, cb)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(cp, xds)
	clusterservice.RegisterClusterDiscoveryServiceServer(cp, xds)
	return cp
}

func (cp *controlPlane) push(version string) {
	snapshot, err := cachev3.NewSnapshot(version, map[resourcev3.Type][]types.Resource{
		resourcev3.ClusterType: {&clusterv3.Cluster{Name: "api", AltStatName: version}},
	})
	if err := errors.Join(err, cp.cache.SetSnapshot(context.Background(), "", snapshot)); err != nil {
		panic(err)
	}
}

func (cp *controlPlane) start(t testing.TB, l net.Listener) {
	go func() { _ = cp.Serve(l) }()
	t.Cleanup(cp.Stop)
}

// inMemory serves without sockets, as synctest needs.
func (cp *controlPlane) inMemory(t *testing.T, wrap func(net.Conn) net.Conn) *grpc.ClientConn {
	l := bufconn.Listen(1 << 16)
	cp.start(t, l)
	return dialMemory(t, l, wrap)
}

func dialMemory(t *testing.T, l *bufconn.Listener, wrap func(net.Conn) net.Conn) *grpc.ClientConn {
	return dial(t, "memory", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := l.DialContext(ctx)
		if err == nil && wrap != nil {
			conn = wrap(conn)
		}
		return conn, err
	}))
}

func dial(t testing.TB, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	cc, err := grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() { _ = cc.Close() })
	return cc
}

type sotwStream = discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesClient

// subscribe opens a SotW stream, and receives the clusters.
func subscribe(ctx context.Context, cc *grpc.ClientConn, node *corev3.Node) (sotwStream, *discoveryv3.DiscoveryResponse, error) {
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(cc).StreamAggregatedResources(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := stream.Send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: resourcev3.ClusterType}); err != nil {
		return nil, nil, err
	}
	resp, err := stream.Recv()
	return stream, resp, err
}

func ack(resp *discoveryv3.DiscoveryResponse) *discoveryv3.DiscoveryRequest {
	return &discoveryv3.DiscoveryRequest{TypeUrl: resp.GetTypeUrl(), VersionInfo: resp.GetVersionInfo(), ResponseNonce: resp.GetNonce()}
}

var errDown = errors.New("the store is down")

// link is one instance's way to a real store. It counts calls and injects faults.
type link struct {
	presence.Store
	writes, renewals atomic.Int64

	refuse     atomic.Bool // writes fail
	slow       atomic.Bool // writes take a second
	hang       atomic.Bool // writes block
	loseAnswer atomic.Bool // writes take effect, and fail
	deaf       atomic.Bool // the watch goes quiet

	trust    time.Duration // if set, updates expire, and sessions need renewal
	lease    time.Duration // for Update.Lease, if trust is set
	unsteady atomic.Bool   // for Update.Unsteady
	died     sync.Map      // for Update.Renewed: when each session that is no longer renewed last was

	mu      sync.Mutex
	session string
}

func (l *link) Join(ctx context.Context) (presence.Session, error) {
	if l.refuse.Load() {
		return presence.Session{}, errDown
	}
	s, err := l.Store.Join(ctx)
	if l.trust > 0 {
		s.RenewEvery = l.trust
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.session = s.ID
	return s, err
}

// expire ends the session behind its owner's back.
func (l *link) expire(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	must(t, l.Leave(t.Context(), l.session))
}

// seeDie has l see no more renewals of the session of other, which stays listed.
func (l *link) seeDie(other *link) {
	other.mu.Lock()
	defer other.mu.Unlock()
	l.died.Store(other.session, time.Now())
}

func (l *link) Renew(ctx context.Context, session string) error {
	l.renewals.Add(1)
	return l.Store.Renew(ctx, session)
}

func (l *link) Write(ctx context.Context, session string, writes []presence.Write) error {
	l.writes.Add(1)
	switch {
	case l.refuse.Load():
		return errDown
	case l.slow.Load():
		time.Sleep(time.Second)
	case l.hang.Load():
		<-ctx.Done()
		return ctx.Err()
	}
	if err := l.Store.Write(ctx, session, writes); !l.loseAnswer.Load() {
		return err
	}
	return errDown
}

func (l *link) Watch(ctx context.Context, apply func(presence.Update)) error {
	if l.trust == 0 {
		return l.Store.Watch(ctx, apply)
	}
	for ctx.Err() == nil { // confirm the state by reading it again
		round, cancel := context.WithTimeout(ctx, l.trust/4)
		_ = l.Store.Watch(round, func(u presence.Update) {
			u.Expires, u.Lease, u.Unsteady = time.Now().Add(l.trust), l.lease, l.unsteady.Load()
			u.Renewed = map[string]time.Time{}
			for _, id := range u.Sessions {
				u.Renewed[id] = time.Now()
				if at, dead := l.died.Load(id); dead {
					u.Renewed[id] = at.(time.Time)
				}
			}
			if !l.deaf.Load() {
				apply(u)
			}
		})
		cancel()
	}
	return ctx.Err()
}
