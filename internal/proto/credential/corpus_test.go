package credential_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/xdswire"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/local_ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"

	_ "github.com/hearth/hearth/proxy"
	_ "github.com/hearth/hearth/server"
)

// A false alarm costs a mesh its cache. What is a credential is tested beside the dumps, in package redact.
func TestRealMeshesHaveNone(t *testing.T) {
	var paths []string
	for _, folder := range []string{"istio-sidecar", "meshes/*", "meshes/*/*"} {
		found, _ := filepath.Glob("../../../../shared/corpus/" + folder + "/[celr]ds.pb") // the pattern is valid
		paths = append(paths, found...)
	}
	if len(paths) == 0 {
		t.Skip("there is no corpus beside the project")
	}
	for _, path := range paths {
		wire, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		response, err := xdswire.ParseChunks([][]byte{wire}, strings.Contains(path, "kuma"))
		if err != nil {
			t.Fatal(path, err)
		}
		for _, r := range response.Resources {
			if where := credential.Find(string(r.TypeURL), r.Body); where != "" {
				name, _ := xdswire.Name(r.Body)
				t.Errorf("%s: %s: %s", path, name, where)
			}
		}
	}
}
