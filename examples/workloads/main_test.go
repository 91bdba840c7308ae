package main

import (
	"context"
	"log"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/examples/workloads/meshpb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// output collects lines, and ends the run once it is synced.
type output struct {
	lines []string
	stop  func()
}

func (o *output) Write(p []byte) (int, error) {
	line, _, _ := strings.Cut(strings.TrimSpace(string(p)), ":")
	if o.lines = append(o.lines, line); line == "synced" {
		o.stop()
	}
	return len(p), nil
}

func TestRemovalsSurviveARestart(t *testing.T) {
	const workloadType, policyType = "type.googleapis.com/example.mesh.Workload", "type.googleapis.com/example.mesh.Policy"
	kept := &meshpb.Workload{Uid: "kept", Address: "192.0.2.1"}
	workloads := cache.NewLinearCache(workloadType, cache.WithInitialResources(map[string]types.Resource{
		"kept": kept, "gone": &meshpb.Workload{Uid: "gone", Address: "192.0.2.2"}, "bad": &meshpb.Workload{Uid: "bad"},
	}))
	policies := cache.NewLinearCache(policyType, cache.WithInitialResources(map[string]types.Resource{
		"shop/open": &meshpb.Policy{Name: "open", Namespace: "shop"},
	}))
	mux := &cache.MuxCache{
		ClassifyDelta: (*cache.DeltaRequest).GetTypeUrl,
		Caches:        map[string]cache.Cache{workloadType: workloads, policyType: policies},
	}
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	srv := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(srv, server.NewServer(t.Context(), mux, nil))
	go func() { _ = srv.Serve(lis) }()
	defer srv.Stop()

	dir := t.TempDir()
	expect := func(want ...string) {
		t.Helper()
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		out := &output{stop: stop}
		if err := run(ctx, lis.Addr().String(), "node", dir, log.New(out, "", 0)); err != nil {
			t.Fatal(err)
		}
		slices.Sort(out.lines)
		if diff := cmp.Diff(want, out.lines); diff != "" {
			t.Fatalf("output (-want +got):\n%s", diff)
		}
	}
	expect(`rejected workload "bad"`, `stored policy "shop/open"`, `stored workload "gone"`, `stored workload "kept"`, "synced")
	workloads.SetResources(map[string]types.Resource{"kept": kept})
	policies.SetResources(nil)
	expect(`removed policy "shop/open"`, `removed workload "gone"`, "synced")
	expect("synced")
}
