package lrs

import (
	"context"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/internal/test/bubble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// plane is a load reporting server, and the source of what is reported to it.
type plane struct {
	t       *testing.T
	streams chan lrsv3.LoadReportingService_StreamLoadStatsServer
	hangUp  chan struct{}
	stream  lrsv3.LoadReportingService_StreamLoadStatsServer

	mu       sync.Mutex
	clusters []Cluster
	link     link
}

// link is a connection to the plane, as a control plane's source gives it.
type link struct {
	*grpc.ClientConn
	socket atomic.Pointer[tcp.Receipts] // the latest
}

func (l *link) Receipts() *tcp.Receipts { return l.socket.Load() }

func (p *plane) StreamLoadStats(s lrsv3.LoadReportingService_StreamLoadStatsServer) error {
	p.streams <- s
	select {
	case <-p.hangUp:
	case <-s.Context().Done():
	}
	return nil
}

func (p *plane) Loads(wanted func(string) bool) []Cluster {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.clusters), func(c Cluster) bool { return !wanted(c.Name) })
}

func (*plane) Reported() {}

func (p *plane) set(clusters ...Cluster) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clusters = clusters
}

func (p *plane) order(o *lrsv3.LoadStatsResponse) {
	p.t.Helper()
	o.LoadReportingInterval = durationpb.New(5 * time.Second)
	if err := p.stream.Send(o); err != nil {
		p.t.Fatal(err)
	}
}

func (p *plane) expect(text string) {
	p.t.Helper()
	want := new(lrsv3.LoadStatsRequest)
	if err := prototext.Unmarshal([]byte(`node{id:"n" client_features:"`+sendAllFeature+`"}`+text), want); err != nil {
		p.t.Fatal(err)
	}
	got, err := p.stream.Recv()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		p.t.Fatalf("error %v, report (-want +got):\n%s", err, diff)
	}
}

func start(t *testing.T) *plane {
	t.Helper()
	p := &plane{t: t, streams: make(chan lrsv3.LoadReportingService_StreamLoadStatsServer, 1), hangUp: make(chan struct{})}
	listener, server := bufconn.Listen(1<<16), grpc.NewServer()
	lrsv3.RegisterLoadReportingServiceServer(server, p)
	conn := &p.link
	var err error
	conn.ClientConn, err = grpc.NewClient("passthrough:///plane", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			socket, err := listener.DialContext(ctx)
			if err != nil {
				return nil, err
			}
			conn.socket.Store(tcp.WithReceipts(socket))
			return conn.Receipts(), nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) })
	running.Go(func() { Run(t.Context(), conn, &corev3.Node{Id: "n"}, p, slog.New(slog.DiscardHandler)) })
	t.Cleanup(func() {
		conn.Close()
		server.Stop()
		running.Wait()
	})
	p.stream = <-p.streams
	p.expect("")
	return p
}

func host(id uint64, zone string, issued, failed, active uint64) Host {
	return Host{ID: id, Place: Place{Zone: zone}, Totals: Totals{issued, issued - failed - active, failed}, Active: active}
}

func TestReportsAreDifferences(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := start(t)
		p.set(Cluster{Name: "web", Hosts: []Host{host(1, "east", 100, 0, 0), host(2, "east", 7, 0, 0)}})
		p.order(&lrsv3.LoadStatsResponse{Clusters: []string{"web", "absent"}})
		p.set(Cluster{Name: "unasked"}, Cluster{Name: "web", ServiceName: "svc", Dropped: 2, DropCategory: "lb", Overflowed: 1,
			Hosts: []Host{host(1, "east", 110, 1, 2), host(3, "east", 20, 0, 0), host(4, "west", 0, 0, 0)}})
		time.Sleep(3 * time.Second)
		p.order(&lrsv3.LoadStatsResponse{Clusters: []string{"web"}}) // loses nothing, and delays nothing
		p.expect(`cluster_stats{cluster_name:"web" cluster_service_name:"svc" load_report_interval{seconds:5}
			total_dropped_requests:3 dropped_requests{category:"lb" dropped_count:2}
			upstream_locality_stats{locality{zone:"east"}
				total_issued_requests:30 total_successful_requests:27 total_error_requests:1 total_requests_in_progress:2}}`)
		p.expect(`cluster_stats{cluster_name:"web" cluster_service_name:"svc" load_report_interval{seconds:5}
			upstream_locality_stats{locality{zone:"east"} total_requests_in_progress:2}}`)
	})
}

func TestAllClustersByEndpointAfterAReconnect(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := start(t)
		p.hangUp <- struct{}{}
		p.stream = <-p.streams
		p.expect("")
		p.order(&lrsv3.LoadStatsResponse{SendAllClusters: true, ReportEndpointGranularity: true})
		p.set(Cluster{Name: "late", Hosts: []Host{host(1, "", 4, 4, 0)}})
		p.expect(`cluster_stats{cluster_name:"late" load_report_interval{seconds:5} upstream_locality_stats{locality{}
			total_issued_requests:4 total_error_requests:4 upstream_endpoint_stats{total_issued_requests:4 total_error_requests:4}}}`)
	})
}

func TestClusterAddedBeforeARepeatedOrderLosesNoLoad(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := start(t)
		p.order(&lrsv3.LoadStatsResponse{Clusters: []string{"late"}})
		p.set(Cluster{Name: "late", Hosts: []Host{host(1, "", 4, 0, 0)}})
		time.Sleep(3 * time.Second)
		p.order(&lrsv3.LoadStatsResponse{Clusters: []string{"late"}})
		p.expect(`cluster_stats{cluster_name:"late" load_report_interval{seconds:5}
			upstream_locality_stats{locality{} total_issued_requests:4 total_successful_requests:4}}`)
	})
}

func TestReportThatCannotBeSentGoesIntoTheNext(t *testing.T) {
	p := &plane{clusters: []Cluster{{Name: "web"}}}
	l := ledger{source: p}
	l.follow(&lrsv3.LoadStatsResponse{SendAllClusters: true}, time.Now())
	p.clusters[0].Hosts = []Host{host(1, "", 4, 0, 0)}
	var issued []uint64
	for _, fault := range []error{io.EOF, nil, nil} {
		_ = l.report(time.Now(), func(report []*endpointv3.ClusterStats) error {
			var sum uint64
			for _, s := range report[0].GetUpstreamLocalityStats() {
				sum += s.GetTotalIssuedRequests()
			}
			issued = append(issued, sum)
			return fault
		})
	}
	if want := []uint64{4, 4, 0}; !slices.Equal(issued, want) {
		t.Errorf("the reports have %v requests, want %v", issued, want)
	}
}

func TestEachRequestIsReportedOnceAcrossABreak(t *testing.T) {
	const report = `cluster_stats{cluster_name:"web" load_report_interval{seconds:5}
		upstream_locality_stats{locality{} total_issued_requests:4 total_successful_requests:4}}`
	for name, c := range map[string]struct {
		play func(*plane, *tcp.Receipts)
		want uint64 // in the first report of the next stream
	}{
		"it breaks before the report": {func(_ *plane, l *tcp.Receipts) { l.Conn.Close() }, 4},
		"it breaks as the report is read": {func(p *plane, l *tcp.Receipts) {
			p.expect(report)
			l.Conn.Close()
		}, 0},
		"it breaks between reports": {func(p *plane, l *tcp.Receipts) {
			p.expect(report)
			time.Sleep(time.Second)
			l.Conn.Close()
		}, 0},
		"the server hangs up on a report": {func(p *plane, _ *tcp.Receipts) {
			p.expect(report)
			p.hangUp <- struct{}{}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p := start(t)
				p.order(&lrsv3.LoadStatsResponse{SendAllClusters: true})
				p.set(Cluster{Name: "web", Hosts: []Host{host(1, "", 4, 0, 0)}})
				c.play(p, p.link.Receipts())
				p.stream = <-p.streams
				p.expect("")
				p.order(&lrsv3.LoadStatsResponse{SendAllClusters: true})
				got, err := p.stream.Recv()
				if err != nil {
					t.Fatal(err)
				}
				var issued uint64
				for _, s := range got.GetClusterStats()[0].GetUpstreamLocalityStats() {
					issued += s.GetTotalIssuedRequests()
				}
				if issued != c.want {
					t.Errorf("the next stream reports %d requests, want %d", issued, c.want)
				}
			})
		})
	}
}
