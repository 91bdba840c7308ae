package server_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	hdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	planeserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testcert"
)

var liveLayer = "layered_runtime: {layers: [{name: base, static_layer: {canary: 0}}, {name: live, rtds_layer: {name: live, rtds_config: " + ads("15s") + "}}]}"

func layer(keys string) *runtimev3.Runtime {
	return parse(new(runtimev3.Runtime), "name: live, layer: {%s}", keys)
}

func TestRTDS(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, liveLayer)
		mentions(t, r.pendingText(), `runtime layer "live"`, "RTDS")
		_, asked := r.subscription(lds)
		same(t, "LDS is asked for before the runtime has come", false, asked)
		r.add(rtds, layer("canary: 100"))
		r.set(lds, httpFront(`route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [
			{match: {prefix: /, runtime_fraction: {runtime_key: canary, default_value: {}}}, direct_response: {status: 201}},
			{match: {prefix: /}, direct_response: {status: 202}}]}]}`, ""))
		r.wantReply("status 201")
		mentions(t, r.page("/config_dump"), "envoy.service.runtime.v3.Runtime", `"canary": 100`)

		mentions(t, r.push(rtds, false, layer("canary: 0, list: [1]")), "live", "layer.list")
		r.wantReply("status 201")
		r.reconnect()
		if r.delta {
			r.named(rtds, map[string]proto.Message{"live": nil})
		} else {
			r.add(rtds, layer(""))
		}
		r.wantReply("status 202")
		r.wantStat("runtime.rtds.live.update_rejected", 1)
	})
}

func TestRTDSThatNeverComes(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot("", liveLayer)
		pass(15 * time.Second)
		r.wantReady(true)
		mentions(t, fmt.Sprint(r.srv.Status().TimedOut), "RTDS")
		r.add(rtds, layer("late: 1"))
		mentions(t, r.page("/runtime"), "late")
	})
}

func TestLocatorsAndAuthorities(t *testing.T) {
	const clusters, hosts = "xdstp://cp/envoy.config.cluster.v3.Cluster/shop/", "xdstp://other/envoy.config.endpoint.v3.ClusterLoadAssignment/red"
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(fmt.Sprintf("cds_resources_locator: %q", clusters+"*"),
			"default_config_source: {ads: {}}, config_sources: [{authorities: [{name: other}], api_config_source: "+r.api()+"}]")
		r.wantAsked(cds, clusters+"*")
		red := parse(new(clusterv3.Cluster), "name: %q, type: EDS, eds_cluster_config: {service_name: %q}", clusters+"red", hosts)
		r.set(cds, red, staticCluster(clusters+"blue", 2), staticCluster("outside", 3))
		r.wantAsked(eds, hosts)
		mentions(t, r.Asking(eds).Method, "EndpointDiscoveryService")
		r.add(eds, assignment(hosts, 1))
		r.wantReady(true)
		r.wantPort(clusters+"red", 1)
		same(t, "clusters", []string{"xds", clusters + "blue", clusters + "red"}, r.srv.Clusters())
		r.reconnect()
		r.set(cds, red)
		same(t, "clusters", []string{"xds", clusters + "red"}, r.srv.Clusters())
	})
}

func TestRESTSourceGoesThroughItsCluster(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		polls := make(chan string, 10)
		s := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			polls <- req.Host + req.URL.Path + string(must(io.ReadAll(req.Body)))
			fmt.Fprintf(w, `{"resources": [{"@type": %q, %s]}`, cds, must(protojson.Marshal(staticCluster("red", 1)))[1:])
		})}
		listener := must(r.net.Listen("127.0.0.1:18001"))
		go func() { _ = s.Serve(listener) }()
		defer s.Close()
		r.boot("cds_config: {api_config_source: {api_type: REST, cluster_names: [rest], refresh_delay: 30s}}", "", staticCluster("rest", 18001))
		r.wantReady(true)
		r.wantPort("red", 1)
		mentions(t, <-polls, "rest/v3/discovery:clusters", `"test"`)
	})
}

func TestRESTFollowsRemovalsAcrossARestart(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
		publish := func(version string, clusters ...types.Resource) {
			wantErr(t, snapshots.SetSnapshot(t.Context(), "test", must(cache.NewSnapshot(version, map[string][]types.Resource{cds: clusters}))))
		}
		gateway := planeserver.HTTPGateway{Server: planeserver.NewServer(t.Context(), snapshots, nil)}
		serve := func() *http.Server {
			s := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				body, code, _ := gateway.ServeHTTP(req) // the status says it
				w.WriteHeader(code)
				_, _ = w.Write(body)
			})}
			listener := must(r.net.Listen("127.0.0.1:18001"))
			go func() { _ = s.Serve(listener) }()
			t.Cleanup(func() { s.Close() })
			return s
		}
		publish("1", staticCluster("red", 1), staticCluster("blue", 2))
		first := serve()
		r.boot("cds_config: {api_config_source: {api_type: REST, cluster_names: [rest], refresh_delay: 10s}}", "", staticCluster("rest", 18001))
		r.wantReady(true)
		same(t, "clusters", []string{"blue", "red", "rest", "xds"}, r.srv.Clusters())

		publish("2", staticCluster("red", 1))
		pass(20 * time.Second)
		same(t, "clusters after a removal", []string{"red", "rest", "xds"}, r.srv.Clusters())

		first.Close()
		publish("3", staticCluster("green", 3))
		pass(time.Minute)
		r.wantPort("red", 1)
		serve()
		pass(20 * time.Second)
		same(t, "clusters after a removal while it was down", []string{"green", "rest", "xds"}, r.srv.Clusters())
		r.wantPort("green", 3)
	})
}

func TestResourceErrorsEndWaitsAndRemoveOnlyWhatIsNotFound(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		deny := func(typeURL string, byName map[string]codes.Code) {
			t.Helper()
			response := testplane.Response{Type: typeURL}
			for name, code := range byName {
				response.Errors = append(response.Errors, &discoveryv3.ResourceError{
					ResourceName: &discoveryv3.ResourceName{Name: name}, ErrorDetail: status.New(code, "the plane's reason").Proto(),
				})
			}
			same(t, "NACK", "", r.respond(response))
		}
		r.boot(clustersOnly, "")
		r.set(cds, edsCluster("red", "0s", ""), edsCluster("blue", "0s", ""))
		r.add(eds, assignment("red", 1))
		r.wantReady(false)
		deny(eds, map[string]codes.Code{"blue": codes.PermissionDenied})
		r.wantReady(true)
		mentions(t, r.page("/v3/discovery:client_status"), "RECEIVED_ERROR", "the plane's reason")

		r.reconnect()
		r.wantAsked(eds, "blue", "red")
		r.add(eds, assignment("blue", 2))
		r.wantPort("blue", 2)
		deny(cds, map[string]codes.Code{"red": codes.Unavailable, "blue": codes.NotFound})
		same(t, "clusters", []string{"red", "xds"}, r.srv.Clusters())
		r.wantPort("red", 1)
	})
}

func TestClientStatus(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(clustersOnly, "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}")
		r.set(cds, edsCluster("red", "0s", sdsSocket), edsCluster("blue", "0s", ""))
		r.add(sds, testcert.NewCA().Issue("red.test").Secret("identity"))
		r.add(eds, assignment("red", 1))
		r.push(eds, false, assignment("red", 70000))

		conn := must(grpc.NewClient("passthrough:///127.0.0.1:9901", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return r.net.Dial(ctx, "tcp", address) })))
		defer conn.Close()
		response, err := statusv3.NewClientStatusDiscoveryServiceClient(conn).FetchClientStatus(t.Context(), new(statusv3.ClientStatusRequest))
		same(t, "error", nil, err)
		var got []string
		for _, c := range response.GetConfig()[0].GetGenericXdsConfigs() {
			got = append(got, fmt.Sprint(c.GetName(), " ", c.GetClientStatus(), " ", c.GetXdsConfig() != nil))
			if c.GetClientStatus() == adminv3.ClientResourceStatus_NACKED {
				mentions(t, c.GetErrorState().GetDetails(), "port_value")
			}
		}
		same(t, "resources", []string{"blue ACKED true", "red ACKED true", "blue REQUESTED false", "red NACKED true", "identity ACKED false"}, got)
		mentions(t, r.page("/v3/discovery:client_status"), "REQUESTED", `"client_scope"`)

		r.reconnect()
		r.set(cds, edsCluster("red", "0s", sdsSocket))
		pass(time.Second)
		stream := must(statusv3.NewClientStatusDiscoveryServiceClient(conn).StreamClientStatus(t.Context()))
		wantErr(t, stream.Send(new(statusv3.ClientStatusRequest)))
		got = nil
		for _, c := range must(stream.Recv()).GetConfig()[0].GetGenericXdsConfigs() {
			got = append(got, c.GetName())
		}
		slices.Sort(got)
		same(t, "resources after a removal on a new stream", []string{"identity", "red", "red"}, got)
	})
}

// healthPlane is an HDS server.
type healthPlane struct {
	hdsv3.UnimplementedHealthDiscoveryServiceServer
	streams chan hdsv3.HealthDiscoveryService_StreamHealthCheckServer
	cut     chan struct{}
	report  atomic.Value // the latest, as a string
}

func (p *healthPlane) StreamHealthCheck(stream hdsv3.HealthDiscoveryService_StreamHealthCheckServer) error {
	go func() {
		for m, err := stream.Recv(); err == nil; m, err = stream.Recv() {
			text := m.GetHealthCheckRequest().GetNode().GetId()
			for _, cluster := range m.GetEndpointHealthResponse().GetClusterEndpointsHealth() {
				for _, e := range cluster.GetLocalityEndpointsHealth()[0].GetEndpointsHealth() {
					text += fmt.Sprint(cluster.GetClusterName(), ":", e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue(), "=", e.GetHealthStatus(), " ")
				}
			}
			p.report.Store(text)
		}
	}()
	p.streams <- stream
	select {
	case <-p.cut:
	case <-stream.Context().Done():
	}
	return nil
}

func healthCheck(name, timeout string, ports ...int) string {
	endpoints := ""
	for _, port := range ports {
		endpoints += fmt.Sprintf("{address: {socket_address: {address: 127.0.0.1, port_value: %d}}},", port)
	}
	return fmt.Sprintf(`{cluster_name: %s, locality_endpoints: [{endpoints: [%s]}], health_checks: [{timeout: %s, interval: 1s, no_traffic_interval: 1s,
		healthy_threshold: 1, unhealthy_threshold: 1, http_health_check: {path: /}}]},`, name, endpoints, timeout)
}

func TestHDS(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, g := newRig(t, false), grpc.NewServer()
		p := &healthPlane{streams: make(chan hdsv3.HealthDiscoveryService_StreamHealthCheckServer, 1), cut: make(chan struct{})}
		hdsv3.RegisterHealthDiscoveryServiceServer(g, p)
		listener, hung := must(r.net.Listen("127.0.0.1:18001")), &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })}
		hungPort := must(r.net.Listen("127.0.0.1:3"))
		go func() { _ = g.Serve(listener) }()
		go func() { _ = hung.Serve(hungPort) }()
		t.Cleanup(func() { g.Stop(); hung.Close() })
		r.backend(1)
		r.boot("", "hds_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: hds}}]}", staticCluster("hds", 18001))
		r.wantReady(true)
		stream := <-p.streams
		same(t, "the first message", "test", p.report.Load())
		after := func(checks, want string) {
			t.Helper()
			same(t, "error", nil, stream.Send(parse(new(hdsv3.HealthCheckSpecifier), "interval: 1s, cluster_health_checks: [%s]", checks)))
			pass(2500 * time.Millisecond)
			same(t, "the report", any(want), p.report.Load())
		}
		after(healthCheck("hds", "0.5s", 1, 2, 3), "hds:1=HEALTHY hds:2=UNHEALTHY hds:3=TIMEOUT ")
		same(t, "clusters that take traffic", []string{"hds", "xds"}, r.srv.Clusters())
		mentions(t, r.page("/config_dump"), "HealthCheckSpecifier")

		r.backend(2)
		after(healthCheck("hds", "-1s", 1)+healthCheck("new", "1s", 2), "hds:1=HEALTHY hds:2=HEALTHY hds:3=TIMEOUT new:2=HEALTHY ")
		mentions(t, r.log.String(), "from HDS is rejected", "timeout")
		p.cut <- struct{}{}
		stream = <-p.streams
		after(healthCheck("new", "1s", 2), "new:2=HEALTHY ")
		r.wantStat("hds_delegate.requests", 3)
	})
}
