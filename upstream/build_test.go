package upstream

import (
	"os"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/assignment"
)

var badClusters = map[string]string{
	hashInOptions(`{header: {header_name: a, regex_rewrite: {pattern: {regex: "("}}}}`):                  "HttpProtocolOptions].hash_policy[0].header.regex_rewrite.pattern.regex",
	hashInPolicy(`{header: {header_name: a, regex_rewrite: {pattern: {regex: a}, substitution: '\1'}}}`): "hash_policy[0].header.regex_rewrite.substitution",

	"lb_policy: CLUSTER_PROVIDED": "lb_policy",
	"type: ORIGINAL_DST":          "lb_policy",
	"type: ORIGINAL_DST, lb_policy: CLUSTER_PROVIDED, " + static(at("10.0.0.1")): "load_assignment",
	"type: LOGICAL_DNS, " + static(at("a.test"), at("b.test")):                   "load_assignment",
	static(at("a.test")):                                                                       "load_assignment.endpoints[0].lb_endpoints[0].endpoint.address",
	"eds_cluster_config: {service_name: x}":                                                    "eds_cluster_config",
	"cluster_type: {name: envoy.clusters.redis}":                                               "cluster_type: unsupported",
	"filters: [{name: acme.cipher}]":                                                           "filters[0]: unsupported",
	"transport_socket_matches: [{name: x}]":                                                    "transport_socket_matches[0].transport_socket",
	"connection_pool_per_downstream_connection: true":                                          "connection_pool_per_downstream_connection",
	"per_connection_buffer_high_watermark_timeout: 1s":                                         "high_watermark_timeout: unsupported",
	"outlier_detection: {max_ejection_time: 1s}":                                               "outlier_detection.max_ejection_time",
	"circuit_breakers: {per_host_thresholds: [{max_requests: 1}]}":                             "circuit_breakers.per_host_thresholds[0]",
	"upstream_bind_config: {source_address: {address: here, port_value: 0}}":                   "upstream_bind_config.source_address.address",
	"type: STRICT_DNS, dns_failure_refresh_rate: {base_interval: 2s, max_interval: 1s}":        "dns_failure_refresh_rate.max_interval",
	"load_assignment: {cluster_name: x, " + groups(group("priority: 1", at("10.0.0.1"))) + "}": "local cluster",
}

func TestBadClustersAreRejectedByField(t *testing.T) {
	r := newRig(t, ManagerOptions{LocalCluster: "bad"})
	for fields, want := range badClusters {
		_, report := r.buildWire(encode(t, "name: bad, "+fields, new(clusterv3.Cluster)))
		if err := report.Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mention of %s", fields, err, want)
		}
	}
}

func TestInertFieldsAreReported(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	for fields, want := range map[string][]string{
		"dns_lookup_family: V4_ONLY, cleanup_interval: 1s": {"cleanup_interval", "dns_lookup_family"},
		"type: STRICT_DNS, dns_lookup_family: V4_ONLY":     nil,
		originalDstCluster + ", outlier_detection: {}":     {"outlier_detection"},
		eds + ", " + static(at(a)):                         {"load_assignment"},
	} {
		_, report := r.buildWire(encode(t, "name: x, "+fields, new(clusterv3.Cluster)))
		must(t, report.Err())
		var got []string
		for _, f := range report.Ignored() {
			got = append(got, f.Path)
		}
		wantEqual(t, "reported in "+fields, got, want)
	}
}

// FuzzCluster takes whatever Build accepts through its whole life.
func FuzzCluster(f *testing.F) {
	for fields := range badClusters {
		f.Add(encode(f, "name: x, "+fields, new(clusterv3.Cluster)))
	}
	for _, fields := range []string{eds, checked + ", " + static(at("10.0.0.1")), aggregateOf("x, y"), originalDstCluster,
		"type: STRICT_DNS, outlier_detection: {}, " + static(at("a.test"), at("::1"))} {
		f.Add(encode(f, "name: x, "+fields, new(clusterv3.Cluster)))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		r := newRig(t, ManagerOptions{Dial: new(network).dial, Resolve: new(zone).lookup})
		v, report := r.buildWire(wire)
		if report.Err() != nil {
			return
		}
		r.loop.Do(v.Activate)
		if p, err := r.Cluster(v.name).Pick(Hint{}); err == nil {
			p.Done(Result{Status: 503})
		}
		if got := r.stat(v.StatName(), "upstream_rq_active"); got != 0 || r.status(v).GetName() != v.name {
			t.Errorf("%d requests are active in %v", got, r.status(v))
		}
	})
}

func recorded(t *testing.T, file string) [][]byte {
	t.Helper()
	wire, err := os.ReadFile("../../shared/corpus/istio-sidecar/" + file)
	if err != nil {
		t.Skip("the corpus is absent: ", err)
	}
	response := new(discoveryv3.DiscoveryResponse)
	must(t, proto.Unmarshal(wire, response))
	var resources [][]byte
	for _, a := range response.GetResources() {
		resources = append(resources, a.GetValue())
	}
	if len(resources) == 0 {
		t.Fatal(file + " is empty")
	}
	return resources
}

func TestIstioSidecarIsAccepted(t *testing.T) {
	r := newRig(t, ManagerOptions{Dial: new(network).dial, Resolve: new(zone).lookup})
	assignments := map[string]*assignment.Assignment{}
	for _, wire := range recorded(t, "eds.pb") {
		report := config.NewReport(Fields)
		a := assignment.Decode(wire, report)
		must(t, report.Err())
		assignments[a.Name] = a
	}
	for _, wire := range recorded(t, "cds.pb") {
		v, report := r.buildWire(wire)
		must(t, report.Err())
		r.loop.Do(v.Activate)
		if a := assignments[v.ServiceName()]; a != nil {
			var err error
			r.loop.Do(func() { err = v.Assign(a) })
			must(t, err)
			wantEqual(t, "hosts of "+v.name, len(r.Cluster(v.name).Hosts()), a.Len())
		}
	}
}
