package lb

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/policy"
)

type host struct {
	name   string
	active atomic.Int64
	slot   extension.Slot
}

func (*host) Addr() net.Addr          { return nil }
func (h *host) Slot() *extension.Slot { return &h.slot }

func (h *host) ActiveRequests() int64 { return h.active.Load() }

type (
	request = Request[*host]
	member  = Member[*host]
	shares  = map[string]float64
)

// spec describes a host. Its name is its address if it parses as one.
type spec struct {
	name, zone, hostname, labels string
	weight, zoneWeight, priority uint32
	health                       Health
	active                       int64
	since                        time.Time
}

func fromYAML[M proto.Message](t testing.TB, text string, m M) M {
	t.Helper()
	if err := protoyaml.Unmarshal("test.yaml", []byte("---\n{"+text+"}"), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func members(t testing.TB, specs ...spec) []member {
	t.Helper()
	var all []member
	for i, s := range specs {
		address, err := netip.ParseAddrPort(s.name)
		if err != nil {
			address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), 80)
		}
		e := &assignment.Endpoint{Address: assignment.NamedAddress(s.hostname, 80), Weight: max(1, s.weight)}
		if s.labels != "" {
			e.Metadata, err = assignment.MetadataOf(fromYAML(t, "filter_metadata: {envoy.lb: {"+s.labels+"}}", new(corev3.Metadata)))
			if err != nil {
				t.Fatal(err)
			}
		}
		h := &host{name: s.name}
		h.active.Store(s.active)
		group := &assignment.Group{Locality: assignment.NewLocality("", s.zone, ""), Priority: s.priority, Weight: s.zoneWeight}
		all = append(all, member{h, e.Resolved(assignment.IPAddress(address)), group, s.health, &s.since})
	}
	return all
}

// several returns n hosts that are alike, and so share a name.
func several(n int, s spec) []spec {
	specs := make([]spec, n)
	for i := range specs {
		specs[i] = s
	}
	return specs
}

func parse(t testing.TB, fields string) (*Config, config.Report) {
	t.Helper()
	cluster, r := fromYAML(t, fields, new(clusterv3.Cluster)), config.NewReport(Fields, assignment.Fields)
	cluster.Name = "web"
	r.Validate(cluster)
	return Parse(cluster, builtIn{cluster}, new(Budget), r), r
}

// builtIn has Envoy's policies.
type builtIn struct{ cluster *clusterv3.Cluster }

var builders = map[string]func(extension.Context, config.Report) extension.Balancing{
	RoundRobin: policy.RoundRobin, LeastRequest: policy.LeastRequest, Random: policy.Random, RingHash: policy.RingHash, Maglev: policy.Maglev,
}

func (builtIn) HasPolicy(typeURL string) bool { return builders[typeURL] != nil }

func (builtIn) IsForeign(string) bool { return false }

func (b builtIn) BuildPolicy(typeURL string, typed *anypb.Any, r config.Report) extension.Balancing {
	return builders[typeURL](extension.Context{Cluster: b.cluster, Config: typed}, r.With(policy.Fields))
}

// goldenStep spreads consecutive numbers over all hashes.
const goldenStep = 0x9e3779b97f4a7c15

func configOf(t testing.TB, fields string) *Config {
	t.Helper()
	c, r := parse(t, fields)
	if err := r.Err(); err != nil {
		t.Fatal(err)
	}
	return c
}

// policies is a LoadBalancingPolicy with one entry, such as "random.v3.Random".
func policies(name, fields string) string { return "{policies: [" + entry(name, fields) + "]}" }

func entry(name, fields string) string {
	return fmt.Sprintf(`{typed_extension_config: {name: x, typed_config: {"@type": type.googleapis.com/envoy.extensions.load_balancing_policies.%s, %s}}}`, name, fields)
}

func typed(name, fields string) string { return "load_balancing_policy: " + policies(name, fields) }

func balancer(t testing.TB, fields string, specs ...spec) *Balancer[*host] {
	t.Helper()
	b := New[*host](configOf(t, fields), nil)
	b.Update(OneBlock(members(t, specs...)), nil)
	return b
}

func criteria(t testing.TB, fields string) *Criteria {
	t.Helper()
	return NewCriteria(fromYAML(t, fields, new(structpb.Struct)))
}

// pick returns "" for no host.
func pick(b *Balancer[*host], req request) string {
	if h, err := b.Pick(&req, nil); err == nil {
		return h.name
	}
	return ""
}

// checkShares allows seven standard deviations of a random choice. No host may be picked that is not wanted.
func checkShares(t *testing.T, b *Balancer[*host], req request, want shares) {
	t.Helper()
	const picks = 50_000
	got, total := shares{}, 0.0
	for range picks {
		got[pick(b, req)] += 1.0 / picks
	}
	for _, share := range want {
		total += share
	}
	wrong := len(got) != len(want)
	for name, share := range want {
		share /= total
		wrong = wrong || math.Abs(got[name]-share) > 1e-6+7*math.Sqrt(share*(1-share)/picks)
	}
	if wrong {
		t.Errorf("shares are %.4v, want them in the proportions %v", got, want)
	}
}

func stat(b *Balancer[*host], name string) uint64 {
	for i, column := range Columns() {
		if column.Name == name {
			return b.Stats()[i]
		}
	}
	panic("no statistic " + name)
}

func checkStat(t *testing.T, b *Balancer[*host], name string, want uint64) {
	t.Helper()
	if got := stat(b, name); got != want {
		t.Errorf("%s is %d, want %d", name, got, want)
	}
}
