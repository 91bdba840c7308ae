package server_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/testcert"
)

const corpus = "../../shared/corpus/"

// corpusFiles skips the test if there is no corpus.
func corpusFiles(t *testing.T, patterns ...string) (files []string) {
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus of real configuration is absent")
	}
	for _, pattern := range patterns {
		files = append(files, must(filepath.Glob(corpus+pattern))...)
	}
	return files
}

// eachMessage visits all messages of one type, also inside an Any. Changes to them are kept.
func eachMessage[M proto.Message](root proto.Message, visit func(M)) {
	must(0, protorange.Options{Stable: true}.Range(root.ProtoReflect(), func(p protopath.Values) error {
		if m, ok := p.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if m, ok := m.Interface().(M); ok {
				visit(m)
			}
		}
		return nil
	}, nil))
}

// readResources returns the clusters, assignments, listeners and route tables of a file, in any of the corpus's formats.
func readResources(t *testing.T, path string) (resources []proto.Message) {
	t.Helper()
	has := func(part string) bool { return strings.Contains(path, part) }
	var shape proto.Message = new(discoveryv3.DiscoveryResponse)
	switch {
	case has("gateway/") && has(".clusters."):
		shape = new(clusterv3.Cluster)
	case has("gateway/") && has(".endpoints."):
		shape = new(endpointv3.ClusterLoadAssignment)
	case has("gateway/") && has(".routes."):
		shape = new(routev3.RouteConfiguration)
	case has("gateway/"), has("http-real-mesh-service.listeners"):
		shape = new(listenerv3.Listener)
	case has("kuma/"):
		shape = new(discoveryv3.DeltaDiscoveryResponse)
	case has("resources/istio/"):
		shape = new(adminv3.ConfigDump)
	}
	documents := [][]byte{must(os.ReadFile(path))}
	if has("gateway/") { // a list of bare messages
		var items []yaml.Node
		must(0, yaml.Unmarshal(documents[0], &items))
		documents = nil
		for _, item := range items {
			documents = append(documents, must(yaml.Marshal(&item)))
		}
	}
	for _, document := range documents {
		m := shape.ProtoReflect().New().Interface()
		if has(".pb") {
			must(0, proto.Unmarshal(document, m))
		} else if err := protoyaml.Unmarshal(path, document, m); err != nil {
			t.Fatal(err)
		}
		must(0, protorange.Options{Stable: true}.Range(m.ProtoReflect(), func(p protopath.Values) error {
			inner, ok := p.Index(-1).Value.Interface().(protoreflect.Message)
			if !ok || kindOf(inner.Interface()) == "" {
				return nil
			}
			// An inline assignment or route table is part of the resource around it.
			if !slices.ContainsFunc(p.Values[:p.Len()-1], func(v protoreflect.Value) bool {
				outer, ok := v.Interface().(protoreflect.Message)
				return ok && kindOf(outer.Interface()) != ""
			}) {
				resources = append(resources, proto.Clone(inner.Interface()))
			}
			return nil
		}, nil))
	}
	if len(resources) == 0 {
		t.Fatalf("%s has no resources", path)
	}
	return resources
}

func kindOf(m proto.Message) string {
	switch m.(type) {
	case *clusterv3.Cluster:
		return "Clusters"
	case *endpointv3.ClusterLoadAssignment:
		return "Assignments"
	case *listenerv3.Listener:
		return "Listeners"
	case *routev3.RouteConfiguration:
		return "Route tables"
	}
	return ""
}

// substituteFiles points every file that m would read or write into a temporary directory, and makes those to be read.
func substituteFiles(t *testing.T, m proto.Message) {
	dir, ca := t.TempDir(), testcert.NewCA()
	leaf := ca.Issue("example.test")
	write := func(name, content string) string {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	eachMessage(m, func(m proto.Message) {
		message := m.ProtoReflect()
		for fd, value := range message.Range {
			path := value.String()
			switch owner, name := fd.Parent().Name(), fd.Name(); {
			case owner == "FileAccessLog" && name == "path", strings.HasSuffix(string(name), "log_path"), name == "profile_path":
				path = filepath.Join(dir, "log")
			case owner == "WatchedDirectory":
				path = dir
			case (owner == "ConfigSource" || owner == "PathConfigSource") && name == "path":
				path = write("resources"+filepath.Ext(path), `{"resources": []}`)
			case owner == "DataSource" && name == "filename" && strings.Contains(path, "key"):
				path = write("key.pem", leaf.KeyPEM)
			case owner == "DataSource" && name == "filename":
				path = write("certificate.pem", leaf.PEM)
			default:
				continue
			}
			message.Set(fd, protoreflect.ValueOfString(path))
		}
	})
}

// grpcClusters stands in for the static clusters through which a resource reaches its other sources, such as SDS.
func grpcClusters(m proto.Message) (clusters []*clusterv3.Cluster) {
	eachMessage(m, func(source *corev3.ApiConfigSource) {
		for _, service := range source.GetGrpcServices() {
			if name := service.GetEnvoyGrpc().GetClusterName(); name != "" &&
				!slices.ContainsFunc(clusters, func(c *clusterv3.Cluster) bool { return c.Name == name }) {
				clusters = append(clusters, staticCluster(name, 18001))
			}
		}
	})
	return clusters
}
