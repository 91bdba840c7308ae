package assignment

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"go.yaml.in/yaml/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// eachAssignment visits every map in a document that has a cluster name and endpoints.
func eachAssignment(node any, visit func(map[string]any)) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			eachAssignment(child, visit)
		}
	case map[string]any:
		if (node["cluster_name"] != nil || node["clusterName"] != nil) && node["endpoints"] != nil {
			visit(node)
			return
		}
		for _, child := range node {
			eachAssignment(child, visit)
		}
	}
}

func TestCorpus(t *testing.T) {
	const corpus = "../../../shared/corpus/"
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus of real configuration is absent")
	}
	var accepted, fromWire, unsupported int
	err := filepath.WalkDir(corpus, func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err != nil || ext != ".yaml" && ext != ".json" {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil || !strings.Contains(string(text), "endpoints") {
			return err
		}
		var document any
		if json.Unmarshal(text, &document) != nil {
			if err := yaml.Unmarshal(text, &document); err != nil {
				return err
			}
		}
		eachAssignment(document, func(fields map[string]any) {
			delete(fields, "@type")
			m := new(endpointv3.ClusterLoadAssignment)
			text, err := json.Marshal(fields)
			if err := errors.Join(err, protoyaml.Unmarshal(path, text, m)); err != nil {
				t.Fatal(err)
			}
			wire, r := marshal(t, m), config.NewReport(Fields)
			agree(t, wire)
			if newDecoder().readWire(wire, nil) != nil {
				fromWire++
			}
			if Decode(wire, r) != nil {
				accepted++
				return
			}
			unsupported++
			findings, _ := errors.AsType[config.Findings](r.Err())
			for _, f := range findings {
				if text := f.Error(); !errors.Is(f, errors.ErrUnsupported) || !strings.Contains(text, "host name") && !strings.Contains(text, "envoy_internal_address") {
					t.Errorf("%s, %s: %v", path, m.GetClusterName(), f)
				}
			}
		})
		return nil
	})
	if err != nil || accepted == 0 {
		t.Fatalf("accepted %d, error %v", accepted, err)
	}
	t.Logf("accepted %d, %d of them straight from the wire; %d have host names or internal addresses", accepted, fromWire, unsupported)
}
