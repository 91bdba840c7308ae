package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"go/build"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/structpb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until get returns text that contains want.
func eventually(t *testing.T, want string, get func() string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(get(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("want %q in:\n%s", want, get())
		}
	}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type program struct {
	t    *testing.T
	ctx  context.Context // for streams; it has a deadline
	ads  discoveryv3.AggregatedDiscoveryServiceClient
	http string
	log  output
	stop func()
}

var anyPorts = []string{"--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}

func start(t *testing.T, args ...string) *program {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	p := &program{t: t, ctx: ctx}
	stdout, printed := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, append(args, anyPorts...), printed, &p.log)
		_ = printed.Close()
	}()
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("run: %v", err)
		}
	})
	t.Cleanup(p.stop)
	var xds string
	_, err := fmt.Fscanf(stdout, "xds listening on %s\nhttp listening on %s\n", &xds, &p.http)
	must(t, err)
	cc, err := grpc.NewClient(xds, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = cc.Close() })
	p.ads = discoveryv3.NewAggregatedDiscoveryServiceClient(cc)
	return p
}

// subscribe returns a function that waits until the node holds exactly the
// resources that it is given.
func (p *program) subscribe(delta bool, node *corev3.Node, typeURL string, names ...string) func(...string) {
	t := p.t
	var receive func() []string
	if delta {
		stream, err := p.ads.DeltaAggregatedResources(p.ctx)
		must(t, err)
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{Node: node, TypeUrl: typeURL, ResourceNamesSubscribe: names}))
		var held []string
		receive = func() []string {
			resp, err := stream.Recv()
			must(t, err)
			must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURL, ResponseNonce: resp.GetNonce()}))
			for _, r := range resp.GetResources() {
				held = append(held, r.GetName())
			}
			held = slices.DeleteFunc(held, func(name string) bool { return slices.Contains(resp.GetRemovedResources(), name) })
			return held
		}
	} else {
		stream, err := p.ads.StreamAggregatedResources(p.ctx)
		must(t, err)
		must(t, stream.Send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: typeURL, ResourceNames: names}))
		receive = func() (held []string) {
			resp, err := stream.Recv()
			must(t, err)
			must(t, stream.Send(&discoveryv3.DiscoveryRequest{TypeUrl: typeURL, ResourceNames: names, VersionInfo: resp.GetVersionInfo(), ResponseNonce: resp.GetNonce()}))
			for _, packed := range resp.GetResources() {
				r, err := packed.UnmarshalNew()
				must(t, err)
				held = append(held, cachev3.GetResourceName(r))
			}
			return held
		}
	}
	return func(want ...string) {
		for !slices.Equal(slices.Compact(slices.Sorted(slices.Values(receive()))), want) {
			t.Log("still waiting for", want)
		}
	}
}

func (p *program) presence() string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + p.http + "/presence")
	must(p.t, err)
	defer resp.Body.Close()
	var body struct {
		Nodes []struct{ ID, Kind, Parent, Status string }
	}
	must(p.t, json.NewDecoder(resp.Body).Decode(&body))
	return fmt.Sprint(body.Nodes)
}

func save(t *testing.T, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

func resources(typeURL, field string, names ...string) string {
	text := "resources:\n"
	for _, name := range names {
		text += fmt.Sprintf("- {'@type': %s, %s: '%s'}\n", typeURL, field, name)
	}
	return text
}

func clusters(names ...string) string { return resources(resourcev3.ClusterType, "name", names...) }

func TestFollowsTheFolder(t *testing.T) {
	for _, delta := range []bool{false, true} {
		t.Run(fmt.Sprint("delta=", delta), func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "resources")
			must(t, os.Mkdir(dir, 0o700))
			p := start(t, "--resources", dir)
			await := p.subscribe(delta, &corev3.Node{Id: "one"}, resourcev3.ClusterType)
			awaitAssignments := p.subscribe(delta, &corev3.Node{Id: "one"}, resourcev3.EndpointType, "a")
			await()

			save(t, dir, "notes.txt", "{")
			save(t, dir, ".hidden.yaml", "{")
			save(t, dir, "clusters.yaml", clusters("a", "b"))
			await("a", "b")
			save(t, dir, "endpoints.yml", resources(resourcev3.EndpointType, "cluster_name", "a", "unused"))
			awaitAssignments("a")

			save(t, dir, "clusters.yaml", resources(resourcev3.ClusterType, "no_such_field", "c"))
			eventually(t, "clusters.yaml:2", p.log.String)
			p.subscribe(delta, nil, resourcev3.ClusterType)("a", "b")

			save(t, dir, "clusters.yaml", clusters("b", "c"))
			await("b", "c")
			must(t, os.Remove(filepath.Join(dir, "clusters.yaml")))
			await()

			next := t.TempDir() // the whole folder is replaced
			save(t, next, "clusters.yaml", clusters("d"))
			must(t, os.Rename(dir, dir+".old"))
			must(t, os.Rename(next, dir))
			await("d")
		})
	}
}

func TestBadFileAtTheStartIsWaitedOut(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "clusters.yaml", "resources: [")
	p := start(t, "--resources", dir)
	await := p.subscribe(false, nil, resourcev3.ClusterType)
	eventually(t, "clusters.yaml", p.log.String)
	save(t, dir, "clusters.yaml", clusters("a"))
	await("a")
}

func TestBadResources(t *testing.T) {
	for want, content := range map[string]string{
		`b.yaml: resources[1]: Cluster "a" is already defined in`: clusters("b", "a"),
		"b.yaml: resources[0]: the resource has no name":          clusters(""),
		"b.yaml: resources[0]: @type must be one of":              resources("type.googleapis.com/envoy.config.core.v3.Node", "id", "x"),
		"b.yaml": "", // as a file is while it is being written
	} {
		dir := t.TempDir()
		save(t, dir, "a.yaml", clusters("a"))
		save(t, dir, "b.yaml", content)
		if _, err := load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("load = %v, want %q", err, want)
		}
	}
}

func TestPresenceOutlivesARestart(t *testing.T) {
	db := filepath.Join(t.TempDir(), "presence.db")
	p := start(t, "--presence-db", db, "--resources", "")
	node := func(id, key, value string) *corev3.Node {
		return &corev3.Node{Id: id, Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{key: structpb.NewStringValue(value)}}}
	}
	p.subscribe(false, node("east", "kind", "Zone"), resourcev3.ClusterType)()
	p.subscribe(true, node("web", "parent", "east"), resourcev3.ClusterType)()
	eventually(t, "[{east Zone  online} {web Dataplane east online}]", p.presence)
	p.stop()
	eventually(t, "[{east Zone  offline} {web Dataplane east offline}]", start(t, "--presence-db", db).presence)
}

func TestServesWhileEtcdIsSilent(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	p := start(t, "--presence-etcd", silent.Addr().String())
	p.subscribe(false, &corev3.Node{Id: "web"}, resourcev3.ClusterType)()
	eventually(t, "[{web Dataplane  unknown}]", p.presence)
}

func TestServesWhilePostgresIsDown(t *testing.T) {
	p := start(t, "--presence-postgres", "host="+t.TempDir())
	p.subscribe(false, &corev3.Node{Id: "web"}, resourcev3.ClusterType)()
	eventually(t, "[{web Dataplane  unknown}]", p.presence)
	eventually(t, "pgstore: failed to connect", p.log.String)
}

func TestImportsOnlyPublicPackages(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	must(t, err)
	for _, path := range pkg.Imports {
		if slices.Contains(strings.Split(path, "/"), "internal") {
			t.Errorf("a copy in another module could not import %s", path)
		}
	}
}

func TestBadFlags(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "notes", "not a database")
	for want, args := range map[string][]string{
		"not both":         {"--presence-db", filepath.Join(dir, "db"), "--presence-etcd", "127.0.0.1:1"},
		"or another store": {"--presence-db", filepath.Join(dir, "db"), "--presence-postgres", "host=" + dir},
		"--presence-postgres: pgstore: cannot parse": {"--presence-postgres", "nonsense"},
		"not HOST:PORT":       {"--presence-etcd", ","},
		"no such file":        {"--resources", filepath.Join(dir, "absent")},
		"not a directory":     {"--resources", filepath.Join(dir, "notes")},
		"notes: damaged":      {"--presence-db", filepath.Join(dir, "notes")},
		"unexpected argument": {"extra"},
		"--listen":            {"--listen", "127.0.0.1"},
	} {
		if err := run(t.Context(), slices.Concat(anyPorts, args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
