package repocheck

import (
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/hearth/hearth"
	root   = "../../.."
)

// run returns a command's output, and ends the test if it fails.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", args, err, out, stderr.String())
	}
	return string(out)
}

// compile runs a go command with the flags that built this test, so that it finds every dependency in the build cache.
func compile(t *testing.T, verb string, args ...string) string {
	t.Helper()
	info, ok := debug.ReadBuildInfo()
	if !ok {
		t.Fatal("the test binary has no build information")
	}
	command := []string{"go", verb}
	for _, s := range info.Settings {
		if slices.Contains([]string{"-race", "-gcflags", "-trimpath"}, s.Key) {
			command = append(command, s.Key+"="+s.Value)
		}
	}
	return run(t, root, nil, append(command, args...)...)
}

// imports gives each package's Imports or Deps, without tests. The module's own paths are relative.
func imports(t *testing.T, field string) map[string][]string {
	graph := map[string][]string{}
	out := run(t, root, nil, "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	for line := range strings.Lines(strings.ReplaceAll(out, module+"/", "./")) {
		paths := strings.Fields(line)
		graph[paths[0]] = paths[1:]
	}
	return graph
}

func within(path, tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") }

// layers runs from top to bottom. A package may depend only on lower layers, also by way of internal packages.
var layers = [][]string{
	{"./cmd", "./examples", "./bench", "./fuzz"}, {"./hearthtest"}, {"./proxyless"}, {"./proxy"}, {"./server"}, {"./cds", "./lds"}, {"./eds"}, {"./upstream"}, {"./xds"}, {"./config"}, {"./stats", "./identity"}, {"./init"}, {"./presence"},
}

func layer(path string) (index int, tree string) {
	for i, trees := range layers {
		if j := slices.IndexFunc(trees, func(tree string) bool { return within(path, tree) }); j >= 0 {
			return i, trees[j]
		}
	}
	return -1, ""
}

func TestImportsPointDown(t *testing.T) {
	for path, deps := range imports(t, "Deps") {
		own, tree := layer(path)
		if own < 0 && !within(path, "./internal") {
			t.Errorf("%s is in no layer", path)
		}
		for _, dep := range deps {
			if other, _ := layer(dep); own >= 0 && other >= 0 && other <= own && !within(dep, tree) {
				t.Errorf("%s depends on %s, which is not below it", path, dep)
			}
		}
	}
}

func TestPackagesKnowNothingOf(t *testing.T) {
	deps, direct := imports(t, "Deps"), imports(t, "Imports")
	const envoy = "github.com/envoyproxy/go-control-plane/envoy/"
	for _, rule := range []struct {
		graph     map[string][]string
		tree      string
		forbidden []string
	}{
		{direct, "./init", []string{".", "google.golang.org", "os", "net", "io", "sync", "context", "log"}},
		{deps, "./xds", []string{"./init", "./upstream/internal/lb", "./upstream/internal/pool", envoy + "config/cluster", envoy + "config/listener"}},
		{deps, "./upstream", []string{"./xds", "./init", "./internal/control/warm", "./internal/control/source"}},
		{direct, "./cds", []string{"./xds", envoy + "service"}},
		{direct, "./lds", []string{"./xds", envoy + "service"}},
		{direct, "./eds", []string{"./xds", envoy + "service"}},
		{direct, "./proxy", []string{"./internal/control", "./xds"}},
		{direct, "./presence", []string{"./internal"}},
	} {
		if _, known := rule.graph[rule.tree]; !known {
			t.Errorf("there is no package %s", rule.tree)
		}
		for path, list := range rule.graph {
			for _, dep := range list {
				if within(path, rule.tree) && slices.ContainsFunc(rule.forbidden, func(f string) bool { return within(dep, f) }) {
					t.Errorf("%s must know nothing of %s", path, dep)
				}
			}
		}
	}
}

// Each of these adds from a tenth to half a megabyte to a program.
func TestServerLeavesOutWhatIsOptional(t *testing.T) {
	const envoy = "github.com/envoyproxy/go-control-plane/envoy/"
	deps := imports(t, "Deps")["./server"]
	if len(deps) == 0 {
		t.Error("there is no package server")
	}
	for _, optional := range []string{
		envoy + "service/health/v3", envoy + "service/status/v3", envoy + "data/core/v3", envoy + "data/cluster/v3", "./config/match/tree", "runtime/trace",
	} {
		if slices.Contains(deps, optional) {
			t.Errorf("package server links %s", optional)
		}
	}
}

func TestOnlyItsStoreLinksEtcd(t *testing.T) {
	for path, deps := range imports(t, "Deps") {
		etcd := slices.ContainsFunc(deps, func(dep string) bool { return within(dep, "go.etcd.io/etcd") })
		if etcd && path != "./presence/etcdstore" && !slices.Contains(deps, "./presence/etcdstore") && !within(path, "./presence/internal") {
			t.Errorf("%s links etcd's client", path)
		}
	}
}

func TestRootModuleHasNoReplace(t *testing.T) {
	if out := run(t, root, nil, "go", "mod", "edit", "-print"); strings.Contains(out, "=>") {
		t.Errorf("go.mod has a replace directive, which breaks go install:\n%s", out)
	}
}
