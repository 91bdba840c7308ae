package warm

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/plane"
)

// nested has one version that uses a route table, each value of which needs the assignment that it names.
type nested struct {
	*testing.T
	env     *Env
	plane   plane.Plane
	version *Candidate
	events  []string // belongs to the loop
}

var (
	outerType = (*routev3.RouteConfiguration)(nil).ProtoReflect().Descriptor()
	innerType = (*endpointv3.ClusterLoadAssignment)(nil).ProtoReflect().Descriptor()
)

func startNested(t *testing.T) *nested {
	r := config.NewReport()
	n := &nested{T: t, env: NewEnv(loop.New(), slog.New(slog.DiscardHandler), r)}
	port := bufconn.Listen(1 << 16)
	t.Cleanup(n.plane.Serve(port))
	n.env.Sources = source.New(source.Options{
		Node: &corev3.Node{Id: "node", Cluster: "test"}, Logger: n.env.Log,
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return port.DialContext(ctx) },
		ADS: &corev3.ApiConfigSource{ApiType: corev3.ApiConfigSource_DELTA_GRPC, GrpcServices: []*corev3.GrpcService{{
			TargetSpecifier: &corev3.GrpcService_GoogleGrpc_{GoogleGrpc: &corev3.GrpcService_GoogleGrpc{TargetUri: "127.0.0.1:1", StatPrefix: "xds"}},
		}}},
	}, r)
	ads := n.env.Sources.Resolve(&corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}}, r)
	n.must(r.Err())
	t.Cleanup(func() {
		n.env.Sources.Close()
		n.env.Loop.Do(n.env.Close)
		n.env.Loop.Close()
	})

	outer := NewFeed(n.env, FeedOptions[string]{Kind: "table", Service: "RDS", Message: outerType, Decode: func(wire []byte, r config.Report) string {
		table := new(routev3.RouteConfiguration)
		r.Fail("", proto.Unmarshal(wire, table))
		return table.GetVirtualHosts()[0].GetName()
	}})
	inner := NewFeed(n.env, FeedOptions[struct{}]{Service: "EDS", Message: innerType, Decode: func([]byte, config.Report) struct{} { return struct{}{} }})
	note := func(event string) { n.events = append(n.events, event) }
	n.version = &Candidate{env: n.env}
	sequel := sync.OnceValue(func() *Sequel { return n.version.Sequel("EDS", initmgr.Key{Kind: "table", Name: "outer"}) })
	outer.Want(n.version, Use[string]{Source: ads, Name: "outer", Apply: func(name string) error {
		sequel().Replace(func(c *Candidate) {
			c.OnEnd(func() { note("end " + name) })
			if name != "nothing" {
				inner.Want(c, Use[struct{}]{Source: ads, Name: name, Apply: func(struct{}) error { note("got " + name); return nil }})
			}
		}, func() { note("commit " + name) })
		return nil
	}})
	n.env.Sources.Start()
	n.env.Loop.Do(func() {
		n.env.add(initmgr.Key{Kind: "listener", Name: "front"}, initmgr.Listeners, n.version)
		n.env.Start(0, func(error) { note("ready") })
	})
	return n
}

func (n *nested) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *nested) send(name string, m proto.Message) {
	n.Helper()
	time.Sleep(time.Second)
	wire, err := proto.Marshal(m)
	n.must(err)
	response := plane.Response{Type: typeURL(m.ProtoReflect().Descriptor()), Version: n.plane.Nonce()}
	response.Resources = append(response.Resources, plane.Wrap(response.Type, name, response.Version, wire))
	n.must(n.plane.Latest().Send(response))
}

func (n *nested) table(needs string) {
	n.send("outer", &routev3.RouteConfiguration{Name: "outer", VirtualHosts: []*routev3.VirtualHost{{Name: needs}}})
}

func (n *nested) assignment(name string, localities int) {
	n.send(name, &endpointv3.ClusterLoadAssignment{ClusterName: name, Endpoints: make([]*endpointv3.LocalityLbEndpoints, localities)})
}

// expect takes the events since the last call, what is pending, and the assignments that are asked for.
func (n *nested) expect(want string) {
	n.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	var events, pending, asked []string
	n.env.Loop.Do(func() {
		events, n.events = n.events, nil
		for _, s := range n.env.Progress().Pending {
			pending = append(pending, s.Name)
		}
	})
	slices.Sort(pending)
	if topic := n.plane.Latest().Topic(typeURL(innerType)); topic != nil {
		asked = slices.Sorted(maps.Keys(topic.Names))
	}
	if got := fmt.Sprint(events, pending, asked); got != want {
		n.Fatalf("got %s, want %s", got, want)
	}
}

func TestValueWaitsForWhatItNeeds(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		n := startNested(t)
		n.table("a")
		n.expect("[] [front outer] [a]")
		n.assignment("a", 0)
		n.expect("[got a commit a ready] [] [a]")

		n.table("b")
		time.Sleep(time.Minute) // a timeout displaces nothing
		n.assignment("a", 1)
		n.expect("[got a] [outer] [a b]")
		n.table("c")
		n.expect("[end b] [outer] [a c]")
		n.assignment("c", 0)
		n.expect("[got c commit c end a] [] [c]")

		n.table("d")
		n.table("nothing")
		n.expect("[end d commit nothing end c] [] []")
		n.table("e")
		n.expect("[] [outer] [e]")
		n.env.Loop.Do(n.version.close)
		n.expect("[end e end nothing] [] []")
	})
}

func TestFirstValueGoesOnWithoutWhatItNeeds(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		n := startNested(t)
		n.table("a")
		time.Sleep(time.Minute)
		n.expect("[commit a ready] [] [a]")
		n.assignment("a", 0)
		n.expect("[got a] [] [a]")
	})
}
