// Package hds is a client of the health discovery service. It checks the endpoints that a control plane names, and reports their
// health to it. Outside Kubernetes, that is how Kuma learns that an application is down.
//
// Each ClusterHealthCheck becomes a cluster of a manager of its own, which takes no traffic. It warms as any other does, so an
// endpoint is first reported when it has had a check, and one that stays keeps its health when the specifier changes.
package hds

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	hdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/internal/service"
)

const (
	defaultInterval = time.Second
	minInterval     = 10 * time.Millisecond
	connectTimeout  = time.Second // as in Envoy
)

// Service returns the value for [server.Options.Services]. Without it, a bootstrap's hds_config has no effect, and is reported.
func Service() server.Service {
	return server.Service(service.Set{HDS: func(opts service.HDSOptions) service.HDS { return &delegate{HDSOptions: opts} }}.Seal())
}

// delegate is the client of one HDS server.
type delegate struct {
	service.HDSOptions

	requests, responses, errors, updates atomic.Uint64
	state                                atomic.Pointer[statusv3.ClientConfig_GenericXdsConfig]

	checked map[string]bool // the names of the clusters; belongs to Run
}

// Run keeps one stream open until ctx ends. Checks go on between streams.
func (d *delegate) Run(ctx context.Context) {
	for failures := 1; ; failures++ {
		before := d.requests.Load()
		err := d.stream(ctx)
		if ctx.Err() != nil {
			return
		}
		d.errors.Add(1)
		if d.requests.Load() != before {
			failures = 1
		}
		level := slog.LevelDebug
		if failures == 1 {
			level = slog.LevelWarn
		}
		d.Log.Log(ctx, level, "the HDS stream ended, so the control plane hears nothing of health", "error", err)
		if !backoff.Sleep(ctx, backoff.Policy{Base: time.Second, Max: 30 * time.Second}.Delay(failures)) {
			return
		}
	}
}

func (d *delegate) stream(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	specifiers := make(chan *hdsv3.HealthCheckSpecifier)
	group.Go(func() error {
		stream, err := hdsv3.NewHealthDiscoveryServiceClient(d.Conn).StreamHealthCheck(ctx)
		if err != nil {
			return err
		}
		group.Go(func() error { d.report(ctx, stream, specifiers); return nil })
		for {
			specifier, err := stream.Recv()
			if err != nil {
				return err
			}
			select {
			case specifiers <- specifier:
			case <-ctx.Done():
			}
		}
	})
	return group.Wait()
}

// report speaks first, and then at each interval. When it cannot send, the receiver learns why.
func (d *delegate) report(ctx context.Context, stream hdsv3.HealthDiscoveryService_StreamHealthCheckClient, specifiers <-chan *hdsv3.HealthCheckSpecifier) {
	send := func(m *hdsv3.HealthCheckRequestOrEndpointHealthResponse) {
		if stream.Send(m) == nil {
			d.responses.Add(1)
		}
	}
	send(&hdsv3.HealthCheckRequestOrEndpointHealthResponse{RequestType: &hdsv3.HealthCheckRequestOrEndpointHealthResponse_HealthCheckRequest{
		HealthCheckRequest: &hdsv3.HealthCheckRequest{
			Node: d.Node, Capability: &hdsv3.Capability{HealthCheckProtocols: []hdsv3.Capability_Protocol{hdsv3.Capability_HTTP, hdsv3.Capability_TCP}},
		},
	}})
	var interval time.Duration
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case specifier := <-specifiers:
			d.apply(specifier)
			if asked := intervalOf(specifier); asked != interval { // or frequent specifiers would put off every report
				interval, due = asked, time.After(asked)
			}
		case <-due:
			send(&hdsv3.HealthCheckRequestOrEndpointHealthResponse{
				RequestType: &hdsv3.HealthCheckRequestOrEndpointHealthResponse_EndpointHealthResponse{EndpointHealthResponse: d.health()},
			})
			due = time.After(interval)
		}
	}
}

func intervalOf(specifier *hdsv3.HealthCheckSpecifier) time.Duration {
	if asked := specifier.GetInterval().AsDuration(); asked > 0 {
		return max(asked, minInterval)
	}
	return defaultInterval
}

// apply makes the clusters those of a specifier. One that is rejected keeps its last good version. HDS has no NACK.
func (d *delegate) apply(specifier *hdsv3.HealthCheckSpecifier) {
	d.requests.Add(1)
	state := &statusv3.ClientConfig_GenericXdsConfig{Name: "HDS", ClientStatus: adminv3.ClientResourceStatus_ACKED}
	state.XdsConfig, _ = anypb.New(specifier) // it has come from the wire
	state.TypeUrl = state.GetXdsConfig().GetTypeUrl()
	before := d.checked
	d.checked = map[string]bool{}
	for i, check := range specifier.GetClusterHealthChecks() {
		cluster := clusterOf(check)
		if cluster.GetName() == "" || d.checked[cluster.GetName()] { // Envoy checks these too
			cluster.Name += unnamed + strconv.Itoa(i)
		}
		d.checked[cluster.GetName()] = true
		if err := d.Clusters.Set(cluster); err != nil {
			d.errors.Add(1)
			d.Log.Warn("a health check from HDS is rejected", "cluster", check.GetClusterName(), "error", err)
			state.ClientStatus = adminv3.ClientResourceStatus_NACKED
			state.ErrorState = &adminv3.UpdateFailureState{Details: check.GetClusterName() + ": " + err.Error()}
		}
	}
	for name := range before {
		if !d.checked[name] {
			_ = d.Clusters.Remove(name) // it fails only once the server has closed
		}
	}
	if old := d.state.Swap(state); !proto.Equal(old.GetXdsConfig(), state.GetXdsConfig()) {
		d.updates.Add(1)
	}
}

// unnamed starts the suffix that tells apart checks which have no name of their own.
const unnamed = "\x00"

func clusterOf(check *hdsv3.ClusterHealthCheck) *clusterv3.Cluster {
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: "hds"}
	for _, locality := range check.GetLocalityEndpoints() {
		group := &endpointv3.LocalityLbEndpoints{Locality: locality.GetLocality()}
		for _, e := range locality.GetEndpoints() {
			group.LbEndpoints = append(group.LbEndpoints, &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: e}})
		}
		assignment.Endpoints = append(assignment.Endpoints, group)
	}
	return &clusterv3.Cluster{
		Name: check.GetClusterName(), ConnectTimeout: durationpb.New(connectTimeout), LoadAssignment: assignment,
		HealthChecks: check.GetHealthChecks(), TransportSocketMatches: check.GetTransportSocketMatches(), UpstreamBindConfig: check.GetUpstreamBindConfig(),
	}
}

// health describes the warm clusters, and lists their endpoints again in the flat form that older servers read.
func (d *delegate) health() *hdsv3.EndpointHealthResponse {
	response := new(hdsv3.EndpointHealthResponse)
	for _, name := range slices.Sorted(maps.Keys(d.checked)) {
		if !d.Hosts.Cluster(name).Exists() {
			continue
		}
		cluster := new(hdsv3.ClusterEndpointsHealth)
		cluster.ClusterName, _, _ = strings.Cut(name, unnamed)
		var locality *hdsv3.LocalityEndpointsHealth
		for _, host := range d.Hosts.HostStatuses(name) {
			if locality == nil || !proto.Equal(locality.GetLocality(), host.GetLocality()) {
				locality = &hdsv3.LocalityEndpointsHealth{Locality: host.GetLocality()}
				cluster.LocalityEndpointsHealth = append(cluster.LocalityEndpointsHealth, locality)
			}
			health := &hdsv3.EndpointHealth{Endpoint: &endpointv3.Endpoint{Address: host.GetAddress()}, HealthStatus: statusOf(host.GetHealthStatus())}
			locality.EndpointsHealth = append(locality.EndpointsHealth, health)
			response.EndpointsHealth = append(response.EndpointsHealth, health)
		}
		response.ClusterEndpointsHealth = append(response.ClusterEndpointsHealth, cluster)
	}
	return response
}

func statusOf(h *adminv3.HostHealthStatus) corev3.HealthStatus {
	switch {
	case !h.GetFailedActiveHealthCheck() && !h.GetFailedActiveDegradedCheck():
		return corev3.HealthStatus_HEALTHY
	case h.GetActiveHcTimeout():
		return corev3.HealthStatus_TIMEOUT
	default:
		return corev3.HealthStatus_UNHEALTHY
	}
}

func (d *delegate) Close() {
	d.Clusters.Close()
	d.Hosts.Close()
}

func (d *delegate) Dump() proto.Message {
	state := d.state.Load()
	if state == nil {
		return nil
	}
	return &statusv3.ClientConfig{GenericXdsConfigs: []*statusv3.ClientConfig_GenericXdsConfig{state}}
}

// Stats returns Envoy's statistics, which are named from the server's side: a specifier is a request.
func (d *delegate) Stats() stats.Table {
	return stats.Table{
		Pattern: "hds_delegate", Columns: []stats.Column{{Name: "requests"}, {Name: "responses"}, {Name: "errors"}, {Name: "updates"}},
		Rows: []stats.Row{{Values: []uint64{d.requests.Load(), d.responses.Load(), d.errors.Load(), d.updates.Load()}}},
	}
}
