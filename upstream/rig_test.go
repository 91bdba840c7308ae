package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	eds     = "type: EDS"
	noPanic = "common_lb_config: {healthy_panic_threshold: {value: 0}}"
)

// rig is a manager on a loop of its own.
type rig struct {
	*Manager
	t testing.TB
}

func newRig(t testing.TB, o ManagerOptions) rig {
	l := loop.New()
	o.EDS.Build = func(x extension.Context, _ config.Report) extension.Source {
		return extension.Assigned{ServiceName: x.Cluster.GetEdsClusterConfig().GetServiceName()}
	}
	r := rig{NewManager(l, o), t}
	t.Cleanup(func() {
		l.Do(r.Close)
		l.Close()
	})
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// encode returns the wire form of the fields, which are YAML without the outer braces.
func encode(t testing.TB, fields string, m proto.Message) []byte {
	t.Helper()
	must(t, protoyaml.Unmarshal("test", []byte("{"+fields+"}"), m))
	wire, err := proto.Marshal(m)
	must(t, err)
	return wire
}

func (r rig) buildWire(wire []byte) (*Version, config.Report) {
	c, report := new(clusterv3.Cluster), config.NewReport(Fields)
	if !report.Decode(wire, c) {
		return nil, report
	}
	v, _ := r.Build(c, wire, report)
	v.Rebind(packed.Of(wire))
	return v, report
}

func (r rig) build(name string, fields ...string) *Version {
	r.t.Helper()
	v, report := r.buildWire(encode(r.t, strings.Join(append([]string{"name: " + name}, fields...), ", "), new(clusterv3.Cluster)))
	must(r.t, report.Err())
	return v
}

// serve builds and activates a cluster, and closes the version that it replaces.
func (r rig) serve(name string, fields ...string) *Version {
	r.t.Helper()
	v := r.build(name, fields...)
	r.loop.Do(func() {
		old := r.Cluster(name).serving.Load()
		v.Activate()
		if old != nil {
			old.Close()
		}
	})
	return v
}

func decodeAssignment(t testing.TB, fields string) *assignment.Assignment {
	t.Helper()
	report := config.NewReport(Fields)
	a := assignment.Decode(encode(t, fields, new(endpointv3.ClusterLoadAssignment)), report)
	must(t, report.Err())
	return a
}

func (r rig) assign(v *Version, fields ...string) {
	r.t.Helper()
	a := decodeAssignment(r.t, strings.Join(append([]string{"cluster_name: x"}, fields...), ", "))
	var err error
	r.loop.Do(func() { err = v.Assign(a) })
	must(r.t, err)
}

// at writes an endpoint. An address without a port gets 80.
func at(address string, fields ...string) string {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = address, "80"
	}
	endpoint := fmt.Sprintf("endpoint: {address: {socket_address: {address: %q, port_value: %s}}}", host, port)
	return "{" + strings.Join(append(fields, endpoint), ", ") + "}"
}

func group(fields string, endpoints ...string) string {
	return "{lb_endpoints: [" + strings.Join(endpoints, ", ") + "], " + fields + "}"
}

func groups(list ...string) string     { return "endpoints: [" + strings.Join(list, ", ") + "]" }
func hosts(endpoints ...string) string { return groups(group("", endpoints...)) }
func static(endpoints ...string) string {
	return "load_assignment: {cluster_name: x, " + hosts(endpoints...) + "}"
}

func (r rig) stat(cluster, name string) (sum uint64) {
	r.t.Helper()
	found := false
	r.loop.Do(func() {
		for _, table := range r.Stats() {
			for _, row := range table.Rows {
				for i, column := range table.Columns {
					if column.Name == name && slices.Equal(row.Keys, []string{cluster}) {
						if found = true; i < len(row.Values) {
							sum += row.Values[i]
						}
					}
				}
			}
		}
	})
	if !found {
		r.t.Fatalf("no statistic cluster.%s.%s", cluster, name)
	}
	return sum
}

type counts = map[string]uint64

func (r rig) wantStats(cluster string, want counts) {
	r.t.Helper()
	got := counts{}
	for name := range want {
		got[name] = r.stat(cluster, name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("statistics of %s (-want +got):\n%s", cluster, diff)
	}
}

func (r rig) status(v *Version) (s *adminv3.ClusterStatus) {
	r.loop.Do(func() {
		s = v.Status()
		for _, m := range v.peek() {
			s.HostStatuses = append(s.HostStatuses, hostStatus(m))
		}
	})
	return s
}

func hostStats(h *adminv3.HostStatus) counts {
	got := counts{}
	for _, s := range h.GetStats() {
		if s.GetValue() > 0 {
			got[s.GetName()] = s.GetValue()
		}
	}
	return got
}

func ipOf(h *Host) string { return h.endpoint.Load().Address.Host() }

// wantPicks checks which hosts get traffic. No hosts means that every pick fails.
func (r rig) wantPicks(cluster string, want ...string) {
	r.t.Helper()
	var got []string
	for range 200 {
		p, err := r.Cluster(cluster).Pick(Hint{})
		if errors.Is(err, ErrNoHealthyHost) && len(want) == 0 {
			continue
		}
		must(r.t, err)
		got = append(got, ipOf(p.Host()))
		p.Done(Result{Err: context.Canceled})
	}
	slices.Sort(got)
	if got = slices.Compact(got); !slices.Equal(got, want) {
		r.t.Fatalf("picks of %s went to %v, want %v", cluster, got, want)
	}
}

func wantError(t testing.TB, got error, wants ...error) {
	t.Helper()
	for _, want := range wants {
		if !errors.Is(got, want) {
			t.Fatalf("got error %v, want %v", got, want)
		}
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened: " + what)
		}
	}
}

// network is a dialer for synctest, whose hosts accept unless told otherwise.
type network struct{ states sync.Map }

type state int

const (
	up state = iota
	refusing
	silent
)

func (n *network) set(ip string, s state) { n.states.Store(ip, s) }

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	ip, _, _ := net.SplitHostPort(address)
	switch s, _ := n.states.Load(ip); s {
	case refusing:
		return nil, errors.New("connection refused")
	case silent:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(far, far) }()
	return near, nil
}

// backend starts an HTTP server, and returns it as an endpoint.
func backend(t testing.TB, h http.HandlerFunc) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return at(s.Listener.Addr().String())
}

func send(ctx context.Context, c *Cluster, path string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://shop.test"+path, nil)
	if err != nil {
		return nil, err
	}
	return c.RoundTrip(req)
}

func get(ctx context.Context, c *Cluster, path string) (string, error) {
	resp, err := send(ctx, c, path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
