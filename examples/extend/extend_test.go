package extend_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/examples/extend"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	typedStruct = `"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: `
	sticky      = `load_balancing_policy: {policies: [{typed_extension_config: {name: sticky, typed_config: {` + typedStruct + extend.StickyURL + `}}}]}`
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// redis answers PING and EXISTS as Redis does, and anything else with its port.
type redis struct {
	connections          atomic.Int32
	hung, loading, keyed atomic.Bool
}

func (r *redis) serve(conn net.Conn, port int) {
	defer conn.Close()
	r.connections.Add(1)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		switch line := lines.Text(); {
		case r.hung.Load(), line[0] == '*', line[0] == '$', line == "EXISTS":
		case r.loading.Load():
			fmt.Fprint(conn, "-LOADING\r\n")
		case line == "PING":
			fmt.Fprint(conn, "+PONG\r\n")
		case line == "maintenance" && r.keyed.Load():
			fmt.Fprint(conn, ":1\r\n")
		case line == "maintenance":
			fmt.Fprint(conn, ":0\r\n")
		default:
			fmt.Fprintf(conn, ":%d\r\n", port)
		}
	}
}

// rig is a server whose cluster "cache" has two hosts, which it reads from a file.
type rig struct {
	*extend.Client
	t     *testing.T
	srv   *server.Server
	file  string
	hosts [3]redis // by port, from 1
}

func newRig(t *testing.T, fields string) *rig {
	r, network := &rig{t: t, file: filepath.Join(t.TempDir(), "hosts")}, new(testnet.Network)
	for port := 1; port <= 2; port++ {
		listener, err := network.Listen(fmt.Sprint("127.0.0.1:", port))
		check(t, err)
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go r.hosts[port].serve(conn, port)
			}
		}()
	}
	var err error
	r.srv, err = server.New(&server.Bootstrap{Config: new(bootstrapv3.Bootstrap)}, server.Options{
		Logger: slog.New(slog.DiscardHandler), Dial: network.Dial,
		Discovery: map[string]upstream.Discovery{extend.HostsFileURL: extend.HostsFile},
		Policies:  map[string]upstream.Policy{extend.StickyURL: extend.Sticky},
		Checkers:  map[string]upstream.Checker{extend.RedisURL: extend.Redis},
	})
	check(t, err)
	t.Cleanup(r.srv.Close)
	check(t, r.srv.Start(t.Context()))
	r.Client = &extend.Client{Cluster: r.srv.Cluster("cache")}
	r.list("127.0.0.1:1\n127.0.0.1:2\n")
	check(t, r.set(fields))
	check(t, r.Cluster.Wait(t.Context()))
	return r
}

func (r *rig) set(fields string) error {
	c := new(clusterv3.Cluster)
	check(r.t, protoyaml.Unmarshal("test", fmt.Appendf(nil, `{name: cache, cluster_type: {name: file, typed_config: {%s, value: {path: %q}}}, %s}`,
		typedStruct+extend.HostsFileURL, r.file, fields), c))
	return r.srv.SetCluster(c)
}

func (r *rig) list(text string) {
	check(r.t, os.WriteFile(r.file, []byte(text), 0o600))
	pass(2 * time.Second)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// want sends a command for each of the replies, and checks them.
func (r *rig) want(replies ...string) {
	r.t.Helper()
	for i, want := range replies {
		if got, err := r.Do(r.t.Context(), "WHO"); got != want || err != nil {
			r.t.Fatalf("reply %d is %q, %v; want %q", i, got, err, want)
		}
	}
}

func TestHostsFollowTheFile(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, sticky)
		r.want(":1")
		first := r.Cluster.Hosts()[0].Host
		r.list("127.0.0.1:2")
		r.want(":2")
		if got := first.Condition(); got != upstream.Draining {
			t.Errorf("the host that left is %v", got)
		}
		r.list("nonsense")
		r.want(":2")
	})
}

func TestStickyMovesOnAndRemembers(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, sticky)
		r.want(":1", ":1", ":1")
		r.hosts[1].loading.Store(true)
		r.want("-LOADING", ":2", ":2")
		check(t, r.set(sticky+", connect_timeout: 2s"))
		pass(time.Second)
		r.want(":2")
		if one, two := r.hosts[1].connections.Load(), r.hosts[2].connections.Load(); one != 1 || two != 1 {
			t.Errorf("the hosts had %d and %d connections, want one each", one, two)
		}
		if n := testing.AllocsPerRun(100, func() {
			pick, _ := r.Cluster.Pick(upstream.Hint{})
			pick.Done(upstream.Result{})
		}); n != 0 {
			t.Errorf("a pick allocates %v times", n)
		}
	})
}

func TestRedisCheck(t *testing.T) {
	checks := func(fields string) string {
		return sticky + `, health_checks: [{timeout: 1s, interval: 1s, no_traffic_interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1,
			custom_health_check: {name: redis, typed_config: {"@type": ` + extend.RedisURL + `, ` + fields + `}}}]`
	}
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, checks("key: maintenance"))
		r.want(":1")
		r.hosts[1].keyed.Store(true)
		pass(2 * time.Second)
		r.want(":2")
		if host := r.Cluster.Hosts()[0].Host; host.Condition() != upstream.Failed || !strings.Contains(host.Reason(), `Redis answered ":1`) {
			t.Errorf("the host is %v, because %s", host.Condition(), host.Reason())
		}
		check(t, r.set(checks("")))
		pass(3 * time.Second)
		r.want(":1")
		err := r.set(checks("aws_iam: {service_name: x, cache_name: x}"))
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "aws_iam") {
			t.Errorf("a field without a rule gave %v", err)
		}
	})
}

func TestPoolEjectsAHungHost(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, "outlier_detection: {consecutive_5xx: 3, max_ejection_percent: 50}")
		r.hosts[1].hung.Store(true)
		timeouts := 0
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if _, err := r.Do(ctx, "WHO"); errors.Is(err, context.DeadlineExceeded) {
				timeouts++
			}
			cancel()
			synctest.Wait()
		}
		if timeouts != 3 {
			t.Errorf("%d requests timed out, want 3", timeouts)
		}
		for _, s := range r.Cluster.Hosts() {
			if n := s.Host.ActiveRequests(); n != 0 {
				t.Errorf("idle connections count as %d requests", n)
			}
		}
	})
}
