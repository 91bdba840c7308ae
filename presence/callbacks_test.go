package presence_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	clusterservice "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

func wantVersions(t *testing.T, tracker *presence.Tracker, id, want string) {
	t.Helper()
	settle()
	n, _ := tracker.Get(id)
	if len(n.Subscriptions) != 1 || len(n.Subscriptions[0].Types) != 1 {
		t.Fatalf("want one subscription to one type: %+v", n)
	}
	s := n.Subscriptions[0].Types[0]
	got := fmt.Sprintf("sent=%s acked=%s nacked=%s error=%s counts=%d,%d,%d", s.Sent.Info, s.Acked.Info, s.Nacked.Info, s.Error, s.Responses, s.ACKs, s.NACKs)
	if got != want || s.TypeURL != resourcev3.ClusterType || s.Sent.Time.IsZero() {
		t.Fatalf("got %s (%+v)\nwant %s", got, s, want)
	}
}

func TestSotWVersions(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{Instance: "cp"})
		cp := newControlPlane(tracker.Callbacks(nil))
		start := time.Now()
		stream, resp, err := subscribe(t.Context(), cp.inMemory(t, nil), newNode("dp", "Dataplane", ""))
		must(t, err)
		wantVersions(t, tracker, "dp", "sent=1 acked= nacked= error= counts=1,0,0")
		must(t, stream.Send(ack(resp)))
		wantVersions(t, tracker, "dp", "sent=1 acked=1 nacked= error= counts=1,1,0")

		cp.push("2")
		resp, err = stream.Recv()
		must(t, err)
		cp.push("1") // rolled back, so that the NACK brings no resend
		nack := ack(resp)
		nack.VersionInfo, nack.ErrorDetail = "1", status.New(codes.InvalidArgument, "bad cluster").Proto()
		must(t, stream.Send(nack))
		wantVersions(t, tracker, "dp", "sent=2 acked=1 nacked=2 error=bad cluster counts=2,1,1")

		nack.ErrorDetail = nil // a change of subscription repeats the nonce
		must(t, stream.Send(nack))
		wantVersions(t, tracker, "dp", "sent=2 acked=1 nacked=2 error=bad cluster counts=2,1,1")

		end := time.Now()
		must(t, stream.CloseSend())
		n := wantHistory(t, tracker, "dp", "cp:closed")
		if s := n.Subscriptions[0]; n.Kind != "Dataplane" || n.Status != presence.Offline || s.Delta || !s.Started.Equal(start) || !s.Ended.Equal(end) {
			t.Errorf("got %+v; want it open from %v to %v", n, start, end)
		}
	})
}

// The stream is not ADS, so its requests need no type URL.
func TestDeltaVersions(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		cp := newControlPlane(tracker.Callbacks(nil))
		stream, err := clusterservice.NewClusterDiscoveryServiceClient(cp.inMemory(t, nil)).DeltaClusters(t.Context())
		must(t, err)
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{Node: newNode("dp", "", "")}))
		resp, err := stream.Recv()
		must(t, err)
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{ResponseNonce: resp.GetNonce()}))
		wantVersions(t, tracker, "dp", "sent=1 acked=1 nacked= error= counts=1,1,0")

		cp.push("2")
		resp, err = stream.Recv()
		must(t, err)
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{ResponseNonce: resp.GetNonce(), ErrorDetail: status.New(codes.Internal, "no").Proto()}))
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{ResponseNonce: resp.GetNonce()}))
		wantVersions(t, tracker, "dp", "sent=2 acked=1 nacked=2 error=no counts=2,1,1")
	})
}

func TestSotWAndDeltaStreamsWithOneNumberAreApart(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{Instance: "cp"})
		cc := newControlPlane(tracker.Callbacks(nil)).inMemory(t, nil)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, _, err := subscribe(ctx, cc, newNode("sotw", "", ""))
		must(t, err)
		delta, err := discoveryv3.NewAggregatedDiscoveryServiceClient(cc).DeltaAggregatedResources(t.Context())
		must(t, err)
		must(t, delta.Send(&discoveryv3.DeltaDiscoveryRequest{Node: newNode("delta", "", ""), TypeUrl: resourcev3.ClusterType}))
		wantStatuses(t, tracker, statuses{"sotw": presence.Online, "delta": presence.Online})
		cancel()
		wantStatuses(t, tracker, statuses{"sotw": presence.Offline, "delta": presence.Online})
		wantHistory(t, tracker, "sotw", "cp:disconnected")
		if n := wantHistory(t, tracker, "delta", "cp:"); !n.Subscriptions[0].Delta {
			t.Error("the delta stream is not marked")
		}
	})
}

func TestF24_ConnectionIsNotHealth(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		cc := newControlPlane(tracker.Callbacks(nil)).inMemory(t, nil)
		sick, resp, err := subscribe(t.Context(), cc, newNode("dp1", "Dataplane", ""))
		must(t, err)
		nack := ack(resp)
		nack.ErrorDetail = status.New(codes.Unavailable, "my application is down").Proto()
		must(t, sick.Send(nack))
		well, resp, err := subscribe(t.Context(), cc, newNode("dp2", "Dataplane", ""))
		must(t, err)
		must(t, errors.Join(well.Send(ack(resp)), well.CloseSend()))

		wantStatuses(t, tracker, statuses{"dp1": presence.Online, "dp2": presence.Offline})
		wantVersions(t, tracker, "dp1", "sent=1 acked= nacked=1 error=my application is down counts=1,0,1")
	})
}

func TestUsersCallbacksAllRun(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var calls []string
		call := func(name string) error { calls = append(calls, name); return errors.New(name) }
		cb := track(t, openBolt(t), presence.Options{}).Callbacks(serverv3.CallbackFuncs{
			StreamOpenFunc:         func(context.Context, int64, string) error { return call("open") },
			DeltaStreamOpenFunc:    func(context.Context, int64, string) error { return call("delta open") },
			StreamRequestFunc:      func(int64, *discoveryv3.DiscoveryRequest) error { return call("request") },
			StreamDeltaRequestFunc: func(int64, *discoveryv3.DeltaDiscoveryRequest) error { return call("delta request") },
			FetchRequestFunc:       func(context.Context, *discoveryv3.DiscoveryRequest) error { return call("fetch") },
			StreamResponseFunc: func(context.Context, int64, *discoveryv3.DiscoveryRequest, *discoveryv3.DiscoveryResponse) {
				_ = call("response")
			},
			StreamDeltaResponseFunc: func(int64, *discoveryv3.DeltaDiscoveryRequest, *discoveryv3.DeltaDiscoveryResponse) {
				_ = call("delta response")
			},
			StreamClosedFunc:      func(int64, *corev3.Node) { _ = call("closed") },
			DeltaStreamClosedFunc: func(int64, *corev3.Node) { _ = call("delta closed") },
		})
		ctx := t.Context()
		err := errors.Join(cb.OnStreamOpen(ctx, 1, ""), cb.OnDeltaStreamOpen(ctx, 1, ""), cb.OnStreamRequest(1, nil), cb.OnStreamDeltaRequest(1, nil), cb.OnFetchRequest(ctx, nil))
		cb.OnStreamResponse(ctx, 1, nil, nil)
		cb.OnStreamDeltaResponse(1, nil, nil)
		cb.OnStreamClosed(1, nil)
		cb.OnDeltaStreamClosed(1, nil)
		want := []string{"open", "delta open", "request", "delta request", "fetch", "response", "delta response", "closed", "delta closed"}
		if diff := cmp.Diff(want, calls); diff != "" || fmt.Sprint(err) != strings.Join(want[:5], "\n") {
			t.Errorf("errors %q; calls:\n%s", err, diff)
		}
	})
}

func TestRejectedStreams(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{Instance: "cp"})
		cc := newControlPlane(tracker.Callbacks(serverv3.CallbackFuncs{
			StreamRequestFunc: func(_ int64, req *discoveryv3.DiscoveryRequest) error {
				if req.GetNode().GetId() == "stranger" || req.GetResponseNonce() != "" {
					return errors.New("no valid token")
				}
				return nil
			},
		})).inMemory(t, nil)
		if _, _, err := subscribe(t.Context(), cc, newNode("stranger", "", "")); err == nil {
			t.Error("the stranger was served")
		}
		stream, resp, err := subscribe(t.Context(), cc, newNode("dp", "", ""))
		must(t, err)
		must(t, stream.Send(ack(resp)))
		wantStatuses(t, tracker, statuses{"dp": presence.Offline})
		if got := wantHistory(t, tracker, "dp", "cp:rejected").Subscriptions[0].Error; got != "no valid token" {
			t.Errorf("Error = %q", got)
		}
	})
}

func TestStreamWithoutUsableIDIsServedAndNotTracked(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		cc := newControlPlane(tracker.Callbacks(nil)).inMemory(t, nil)
		longest := strings.Repeat("x", 1024)
		for _, node := range []*corev3.Node{nil, {}, {Id: longest + "x"}, {Id: longest}} {
			stream, resp, err := subscribe(t.Context(), cc, node)
			must(t, err)
			must(t, errors.Join(stream.Send(ack(resp)), stream.CloseSend()))
		}
		wantStatuses(t, tracker, statuses{longest: presence.Offline})
	})
}

func TestWhatANodeSendsIsBounded(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		cb, huge := tracker.Callbacks(nil), strings.Repeat("€", 10_000)
		must(t, cb.OnDeltaStreamOpen(t.Context(), 1, ""))
		must(t, cb.OnStreamDeltaRequest(1, &discoveryv3.DeltaDiscoveryRequest{Node: newNode("dp", huge, huge)}))
		for i := range 100 {
			typeURL, nonce := fmt.Sprint(i, huge), fmt.Sprint(i)
			cb.OnStreamDeltaResponse(1, nil, &discoveryv3.DeltaDiscoveryResponse{TypeUrl: typeURL, Nonce: nonce, SystemVersionInfo: huge})
			must(t, cb.OnStreamDeltaRequest(1, &discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURL, ResponseNonce: nonce, ErrorDetail: status.New(codes.Internal, huge).Proto()}))
		}
		settle()
		n, _ := tracker.Get("dp")
		types := n.Subscriptions[0].Types
		got := []int{len(n.Kind), len(n.Parent), len(types), len(types[0].TypeURL), len(types[0].Nacked.Info), len(types[0].Error)}
		if diff := cmp.Diff([]int{255, 1023, 32, 256, 255, 1023}, got); diff != "" || !utf8.ValidString(types[0].Error) {
			t.Errorf("sizes:\n%s", diff)
		}
	})
}

func TestKeyAndPayloadOfTheUsersChoosing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{
			Identify: func(ctx context.Context, n *corev3.Node) (tenant, id string) {
				return metadata.ValueFromIncomingContext(ctx, "tenant-bin")[0], strings.ToLower(n.GetId())
			},
			Payload: func(_ context.Context, n *corev3.Node) []byte { return []byte("\xff" + n.GetUserAgentName()) },
		})
		cc := newControlPlane(tracker.Callbacks(nil)).inMemory(t, nil)
		open := func(tenant, id, parent, agent string) sotwStream {
			node := newNode(id, "", parent)
			node.UserAgentName = agent
			stream, _, err := subscribe(metadata.AppendToOutgoingContext(t.Context(), "tenant-bin", tenant), cc, node)
			must(t, err)
			return stream
		}
		longest := strings.Repeat("x", 4095)
		open("a", "DP", "", longest)
		must(t, open("b", "DP", "", longest+"x").CloseSend())
		open("a", "child", "dp", "")
		open("b", "child", "dp", "")
		open("\xff", "not text", "", "")
		open(strings.Repeat("x", 1025), "too long", "", "")
		wantStatuses(t, tracker, statuses{"/a/dp": online, "/b/dp": offline, "/a/child": online, "/b/child": unknown})

		payload := func(tenant string) []byte {
			n, _ := tracker.Lookup(presence.Key{Tenant: tenant, ID: "dp"})
			return n.Subscriptions[0].Payload
		}
		payload("a")[0] = 0 // the caller's copy
		if a, b := payload("a"), payload("b"); string(a) != "\xff"+longest || b != nil {
			t.Errorf("the payloads are %.10q and %.10q", a, b)
		}
		if _, found := tracker.Get("dp"); found {
			t.Error("Get found a node of a tenant")
		}
	})
}
