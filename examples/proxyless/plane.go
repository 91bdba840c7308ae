package main

import (
	"context"
	_ "embed"
	"net"
	"strconv"
	"strings"
	"text/template"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
)

//go:embed resources.json.tmpl
var resourcesTemplate string

// policy is what the mesh's operator decides.
type policy struct {
	MutualTLS   bool
	Canary      int    // the percentage of calls that go to stock-v2
	StockCaller string // the one identity that may call stock; empty for any
}

// Stable is the rest of the calls.
func (p policy) Stable() int { return 100 - p.Canary }

// controlPlane gives every node the same resources, of which each asks for those that it uses.
type controlPlane struct {
	*grpc.Server
	cache     cache.SnapshotCache
	workloads map[string]*net.TCPAddr
	version   int
}

type anyNode struct{}

func (anyNode) ID(*corev3.Node) string { return "" }

func newControlPlane(ctx context.Context) *controlPlane {
	c := &controlPlane{Server: grpc.NewServer(), cache: cache.NewSnapshotCache(false, anyNode{}, nil), workloads: map[string]*net.TCPAddr{}}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(c.Server, xdsserver.NewServer(ctx, c.cache, nil))
	return c
}

func (c *controlPlane) apply(ctx context.Context, p policy) error {
	var text strings.Builder
	if err := template.Must(template.New("").Parse(resourcesTemplate)).Execute(&text, struct {
		Policy    policy
		Workloads map[string]*net.TCPAddr
	}{p, c.workloads}); err != nil {
		return err
	}
	var file discoveryv3.DiscoveryResponse
	if err := protojson.Unmarshal([]byte(text.String()), &file); err != nil {
		return err
	}
	byType := map[string][]types.Resource{}
	for _, typed := range file.GetResources() {
		resource, err := typed.UnmarshalNew()
		if err != nil {
			return err
		}
		byType[typed.GetTypeUrl()] = append(byType[typed.GetTypeUrl()], resource)
	}
	c.version++
	snapshot, err := cache.NewSnapshot(strconv.Itoa(c.version), byType)
	if err != nil {
		return err
	}
	return c.cache.SetSnapshot(ctx, "", snapshot)
}
