package server_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/server"
)

// The corpus names real hosts and system paths. So these tests dial, bind and resolve only in memory, and replace each
// file's path before a server sees it.

var updateCounts = flag.Bool("update-counts", false, "rewrite the counts in docs/compatibility.md")

func resolveInMemory(context.Context, string) ([]netip.Addr, time.Duration, error) {
	return []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}, 0, nil
}

var (
	corpusKinds   = []string{"Bootstraps", "Clusters", "Assignments", "Listeners", "Route tables"}
	corpusSources = []string{"istio", "kuma", "gateway", "examples"}
)

// One of Kuma's listeners is at fault itself: two of its ranges have a length inside address_prefix as well as in
// prefix_len. They say which clients are trusted, so neither length may be guessed.
const invalidFile = "inbound-proxy--3-envoy-config.golden.yaml"

var invalidRange = regexp.MustCompile(`internal_address_config\.cidr_ranges\[[12]\].*(fc00::/7|::1/128)`)

// tally counts outcomes by kind and source. The empty source is all of them.
type tally struct {
	accepted, total map[[2]string]int
	lacking         map[string]map[string]int // by feature, then kind
}

// note takes the faults of one bootstrap or resource. Each must name a feature that Hearth lacks.
func (c *tally) note(t *testing.T, path, kind string, faults []string) {
	t.Helper()
	source := corpusSources[slices.IndexFunc(corpusSources, func(s string) bool { return strings.Contains(path, "/"+s) })]
	for _, key := range [][2]string{{kind, source}, {kind, ""}} {
		c.total[key]++
		if len(faults) == 0 {
			c.accepted[key]++
		}
	}
	features := map[string]bool{}
	for _, fault := range faults {
		if _, feature, _ := strings.Cut(fault, "unsupported: "); strings.HasSuffix(path, invalidFile) && invalidRange.MatchString(fault) {
			features["a malformed CIDR range, such as `fc00::/7/128`"] = true
		} else if feature == "" {
			t.Errorf("rejected, but not as unsupported: %s", fault)
		} else {
			t.Log(fault)
			feature, _, _ = strings.Cut(feature, "; ")
			features["unsupported: "+feature] = true
		}
	}
	for feature := range features {
		if c.lacking[feature] == nil {
			c.lacking[feature] = map[string]int{}
		}
		c.lacking[feature][kind]++
	}
}

func (c *tally) String() string {
	var b strings.Builder
	b.WriteString("| Accepted | Istio | Kuma | Envoy Gateway | Envoy's examples | All |\n|---|---|---|---|---|---|\n")
	for _, kind := range corpusKinds {
		b.WriteString("| " + kind)
		for _, source := range append(slices.Clone(corpusSources), "") {
			if key := [2]string{kind, source}; c.total[key] == 0 {
				b.WriteString(" | none")
			} else {
				fmt.Fprintf(&b, " | %d of %d", c.accepted[key], c.total[key])
			}
		}
		b.WriteString(" |\n")
	}
	b.WriteString("\nThe rest are rejected, for one or more of these reasons.\n\n| Reason | Rejects |\n|---|---|\n")
	for _, feature := range slices.Sorted(maps.Keys(c.lacking)) {
		var counts []string
		for _, kind := range corpusKinds {
			if n := c.lacking[feature][kind]; n == 1 {
				counts = append(counts, "1 "+strings.TrimSuffix(kind, "s"))
			} else if n > 1 {
				counts = append(counts, fmt.Sprint(n, " ", kind))
			}
		}
		fmt.Fprintf(&b, "| %s | %s |\n", feature, strings.ToLower(strings.Join(counts, ", ")))
	}
	return b.String()
}

func TestCorpus(t *testing.T) {
	c := &tally{map[[2]string]int{}, map[[2]string]int{}, map[string]map[string]int{}}
	for _, path := range corpusFiles(t, "bootstraps/*/*") {
		t.Run(strings.TrimPrefix(path, corpus), func(t *testing.T) {
			faults := validateFile(t, path)
			c.note(t, path, "Bootstraps", faults)
			if len(faults) > 0 && !strings.Contains(path, "/examples/") {
				t.Errorf("a launcher's bootstrap is rejected: %q", faults)
			}
		})
	}
	for _, path := range corpusFiles(t, "resources/*/*", "istio-sidecar/?ds.json") {
		t.Run(strings.TrimPrefix(path, corpus), func(t *testing.T) {
			for _, m := range readResources(t, path) {
				var faults []string
				bubble.Test(t, func(t *testing.T) { faults = offer(t, m) })
				c.note(t, path, kindOf(m), faults)
				if len(faults) > 0 && (strings.Contains(path, "istio-sidecar") || hasOnlySockets(m)) {
					t.Errorf("must be accepted: %q", faults)
				}
			}
		})
	}
	if key := [2]string{"Clusters", ""}; c.accepted[key]*100 < c.total[key]*95 {
		t.Errorf("%d of %d clusters are accepted, want 95%%", c.accepted[key], c.total[key])
	}

	const page, start, end = "../docs/compatibility.md", "<!-- counts -->\n", "<!-- end of counts -->\n"
	before, rest, _ := strings.Cut(string(must(os.ReadFile(page))), start)
	counts, after, _ := strings.Cut(rest, end)
	if *updateCounts {
		must(0, os.WriteFile(page, []byte(before+start+c.String()+end+after), 0o644))
	} else {
		same(t, "counts; run go test ./server -run 'TestCorpus$' -update-counts", c.String(), counts)
	}
}

func validateFile(t *testing.T, path string) (faults []string) {
	boot, err := server.LoadBootstrap(path)
	if err != nil {
		t.Fatal(err)
	}
	substituteFiles(t, boot.Config)
	if boot.Config.GetNode().GetId() == "" { // as --service-node and --service-cluster do
		boot.Config.Node = &corev3.Node{Id: "test", Cluster: "test"}
	}
	_, err = server.Validate(boot, server.Options{Filters: proxy.Filters(proxy.Options{Filters: all.Filters()})})
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, fault := range joined.Unwrap() {
			faults = append(faults, fault.Error())
			if !errors.Is(fault, errors.ErrUnsupported) {
				t.Errorf("does not match ErrUnsupported: %v", fault)
			}
		}
	} else if err != nil {
		t.Fatal(err)
	}
	return faults
}

// hasOnlySockets reports whether m is an assignment of IP and unix addresses.
func hasOnlySockets(m proto.Message) bool {
	_, only := m.(*endpointv3.ClusterLoadAssignment)
	eachMessage(m, func(a *corev3.Address) {
		_, err := netip.ParseAddr(a.GetSocketAddress().GetAddress())
		only = only && (err == nil || a.GetPipe() != nil)
	})
	return only
}

// nextFault finds where the path of another field starts, in the text of a NACK.
var nextFault = regexp.MustCompile(`; ([a-z_0-9]+[.\[:])`)

// offer sends one resource to a new server, after whatever makes the server ask for it, and returns the faults.
func offer(t *testing.T, m proto.Message) []string {
	substituteFiles(t, m)
	r := newRig(t, false)
	r.options.Resolve, r.options.Filters = resolveInMemory, proxy.Filters(proxy.Options{Filters: all.Filters()})
	config := parse(new(bootstrapv3.Bootstrap), `node: {id: test, cluster: test}, static_resources: {},
		dynamic_resources: {ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}, %s}`, everything)
	config.StaticResources.Clusters = append(grpcClusters(m), staticCluster("xds", 18000))
	r.srv = must(server.New(&server.Bootstrap{Config: config}, r.options))
	defer r.srv.Close()
	r.launch()
	r.set(cds)
	r.set(lds)
	switch m := m.(type) {
	case *endpointv3.ClusterLoadAssignment:
		r.set(cds, edsCluster(m.ClusterName, "0s", ""))
	case *routev3.RouteConfiguration:
		r.set(lds, httpListener(m.Name, 10000))
	}
	nack := r.push("type.googleapis.com/"+string(proto.MessageName(m)), false, m)
	if nack == "" {
		return nil
	}
	return strings.Split(nextFault.ReplaceAllString(nack, "\n$1"), "\n")
}

// agent serves secrets as Istio's agent does, once it is released.
type agent struct {
	secretv3.UnimplementedSecretDiscoveryServiceServer
	ca      *testcert.Cert
	release chan struct{}
}

func (a *agent) StreamSecrets(s secretv3.SecretDiscoveryService_StreamSecretsServer) error {
	for sent := map[string]bool{}; ; {
		request, err := s.Recv()
		if err != nil {
			return err
		}
		select {
		case <-a.release:
		case <-s.Context().Done():
			return nil
		}
		for _, name := range request.ResourceNames {
			cert := a.ca // "ROOTCA" and "file-root:system"
			if name == "default" {
				cert = a.ca.Issue("spiffe://cluster.local/ns/a/sa/b")
			}
			if !sent[name] {
				sent[name] = true
				_ = s.Send(&discoveryv3.DiscoveryResponse{TypeUrl: sds, Nonce: name, Resources: []*anypb.Any{must(anypb.New(cert.Secret(name)))}})
			}
		}
	}
}

// Istio's own bootstrap, and all that istiod sent to a sidecar, with no option set.
func TestCorpusIstioSidecar(t *testing.T) {
	path := corpusFiles(t, "bootstraps/istio/default_golden.json")[0]
	bothVariants(t, func(t *testing.T, r *rig) {
		boot := must(server.LoadBootstrap(path))
		substituteFiles(t, boot.Config)
		boot.Config.DynamicResources.AdsConfig.ApiType = map[bool]corev3.ApiConfigSource_ApiType{
			false: corev3.ApiConfigSource_GRPC, true: corev3.ApiConfigSource_DELTA_GRPC,
		}[r.delta]
		secrets, g := &agent{ca: testcert.NewCA(), release: make(chan struct{})}, r.NewServer()
		secretv3.RegisterSecretDiscoveryServiceServer(g, secrets)
		defer g.Stop()
		eachMessage(boot.Config, func(pipe *corev3.Pipe) {
			listener := must(r.net.Listen(pipe.Path))
			go func() { _ = g.Serve(listener) }()
		})
		r.options.Resolve = resolveInMemory
		r.srv = must(server.New(boot, r.options))
		defer r.srv.Close()
		r.launch()

		recorded := func(name string) []proto.Message {
			resources := readResources(t, filepath.Join(corpus, "istio-sidecar", name+".pb"))
			for _, m := range resources {
				substituteFiles(t, m)
			}
			return resources
		}
		clusters, listeners := recorded("cds"), recorded("lds")
		r.set(cds, clusters...)
		r.wantReady(false)
		close(secrets.release)
		r.add(eds, recorded("eds")...)
		r.set(lds, listeners...)
		r.wantReady(false)
		r.add(rds, recorded("rds")...)
		r.wantReady(true)
		r.wantPending()
		same(t, "timed out", 0, len(r.srv.Status().TimedOut))
		for _, c := range clusters {
			if name := c.(*clusterv3.Cluster).Name; !r.srv.Cluster(name).Exists() {
				t.Errorf("cluster %s is not active", name)
			}
		}
		for _, l := range listeners {
			mentions(t, r.page("/listeners"), l.(*listenerv3.Listener).Name+"::")
		}
	})
}
