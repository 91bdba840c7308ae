package protoyaml

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

const corpus = "../../../../shared/corpus/"

// corpusType gives the message of a file, or of each element if the file is a list.
func corpusType(path string) proto.Message {
	has := func(part string) bool { return strings.Contains(path, part) }
	switch {
	case has("meshes/") && (has("/cases.") || has("/meshconfig.") || has("/tokens.")): // not Envoy's
		return new(structpb.Value)
	case has("bootstraps/"), has("survey/examples/"), has("/bootstrap."):
		return new(bootstrapv3.Bootstrap)
	case has("gateway/") && has(".clusters."):
		return new(clusterv3.Cluster)
	case has("gateway/") && has(".endpoints."):
		return new(endpointv3.ClusterLoadAssignment)
	case has("gateway/") && has(".secrets."):
		return new(tlsv3.Secret)
	case has("gateway/") && has(".routes."):
		return new(routev3.RouteConfiguration)
	case has("gateway/"), has("http-real-mesh-service.listeners"):
		return new(listenerv3.Listener)
	case has("kuma/"), has("kuma-a/"):
		return new(discoveryv3.DeltaDiscoveryResponse)
	case has("resources/istio/"):
		return new(adminv3.ConfigDump)
	case has("node.json"):
		return new(corev3.Node)
	}
	return new(discoveryv3.DiscoveryResponse)
}

func TestCorpus(t *testing.T) {
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus of real configuration is absent")
	}
	files := 0
	err := fs.WalkDir(os.DirFS(corpus), ".", func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err != nil || ext != ".yaml" && ext != ".json" || strings.Contains(path, "/mesh/") {
			return err
		}
		data, err := ReadFile(corpus + path)
		if err != nil {
			return err
		}
		root, fault := parse(data)
		if fault != nil {
			t.Errorf("%s: %v", path, fault)
			return nil
		}
		items := []node{root}
		if root.kind == list {
			items = root.items
		}
		for _, item := range items {
			d, m := decoder{file: path}, corpusType(path)
			if d.message(item, m.ProtoReflect()); d.err() != nil || proto.Size(m) == 0 {
				t.Errorf("%s gave %d bytes: %v", path, proto.Size(m), d.err())
			}
		}
		files++
		return nil
	})
	if err != nil || files < 66 {
		t.Errorf("read %d files: %v", files, err)
	}
}
