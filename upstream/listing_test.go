package upstream

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream/assignment"
)

// twins is two clusters that get the same endpoints: one in parts, and the other whole.
type twins struct {
	rig
	random *rand.Rand
	base   *assignment.Assignment
	parts  []*assignment.Part
}

var twinNames = []string{"parts", "whole"}

func (w *twins) address() netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, 0, byte(w.random.IntN(250))})
}

// change replaces one part by another that has lost, gained and altered endpoints. Some addresses come twice.
func (w *twins) change() {
	i := w.random.IntN(len(w.parts))
	endpoints := slices.DeleteFunc(slices.Clone(w.parts[i].Endpoints), func(assignment.Endpoint) bool { return w.random.IntN(3) == 0 })
	for range w.random.IntN(4) {
		endpoints = slices.Insert(endpoints, w.random.IntN(len(endpoints)+1), assignment.Endpoint{
			Address: assignment.IPAddress(netip.AddrPortFrom(w.address(), 80)), Weight: 1,
		})
	}
	if len(endpoints) > 0 {
		e := &endpoints[w.random.IntN(len(endpoints))]
		e.Weight, e.Health = 1+w.random.Uint32N(2), corev3.HealthStatus(w.random.IntN(8)%6)
	}
	w.parts = slices.Clone(w.parts)
	w.parts[i] = assignment.NewPart(w.parts[i].Group, endpoints)
}

func (w *twins) assignTo(inParts, whole *Version) {
	filled, err := w.base.Filled(w.parts)
	must(w.t, err)
	flat := &assignment.Assignment{Groups: slices.Clone(w.base.Groups), Policy: w.base.Policy}
	for _, p := range w.parts {
		flat.Groups[p.Group].Endpoints = append(flat.Groups[p.Group].Endpoints, p.Endpoints...)
	}
	w.loop.Do(func() { _, _ = inParts.Assign(filled), whole.Assign(flat) })
}

// replace gives both clusters new versions.
func (w *twins) replace(fields []string) {
	next := []*Version{w.build(twinNames[0], fields...), w.build(twinNames[1], fields...)}
	w.assignTo(next[0], next[1])
	w.loop.Do(func() {
		for _, v := range next {
			old := v.cluster.serving.Load()
			v.Activate()
			if old != nil {
				old.Close()
			}
		}
	})
}

// describe numbers the hosts as it first sees them, so that equal descriptions also mean that the same hosts have stayed.
func (w *twins) describe(name string, numbers map[*Host]int) (lines []string) {
	for _, s := range w.Cluster(name).Hosts() {
		if _, seen := numbers[s.Host]; !seen {
			numbers[s.Host] = len(numbers)
		}
		lines = append(lines, fmt.Sprint(numbers[s.Host], s.Host.Addr(), s.Health, s.Weight, s.Priority, s.Zone, s.Host.Condition()))
	}
	return append(lines, fmt.Sprint(w.Cluster(name).serving.Load().balanced().balancer.Levels(), w.stat(name, "membership_change")))
}

// dialRefusingInTurn gives each address its own microsecond of a millisecond in which to refuse. Lingering hosts that fail in one
// batch of the loop are one membership change, so at one instant the scheduler would decide how many each twin counts.
func (n *network) dialRefusingInTurn(ctx context.Context, protocol, address string) (net.Conn, error) {
	conn, err := n.dial(ctx, protocol, address)
	if err == nil {
		return conn, nil
	}
	turn := time.Duration(netip.MustParseAddrPort(address).Addr().As4()[3]+1) * time.Microsecond
	select {
	case <-time.After(time.Until(time.Now().Truncate(time.Millisecond).Add(turn))):
	case <-ctx.Done():
	}
	return nil, err
}

func TestPartsGiveWhatAWholeAssignmentDoes(t *testing.T) {
	for seed, fields := range [][]string{{eds}, {eds, checked}, {eds, checked, "ignore_health_on_host_removal: true"}} {
		bubble.Test(t, func(t *testing.T) {
			n := new(network)
			r := newRig(t, ManagerOptions{Dial: n.dialRefusingInTurn})
			w := &twins{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 0)), base: assignment.Empty("")}
			for i, zone := range []string{"a", "b", "a"} {
				w.base.Groups = append(w.base.Groups, assignment.Group{Locality: assignment.NewLocality("", zone, ""), Priority: uint32(i / 2)})
				w.parts = append(w.parts, assignment.NewPart(i, nil), assignment.NewPart(i, nil), assignment.NewPart(i, nil))
			}
			w.replace(fields)
			numbers, shared := []map[*Host]int{{}, {}}, 0
			for step := 0; step < 300 && !t.Failed(); step++ {
				v := r.Cluster("parts").serving.Load()
				before := v.balanced().listing()
				switch kind := w.random.IntN(20); {
				case kind == 0:
					w.replace(fields)
				case kind < 3:
					for range 20 {
						n.set(w.address().String(), state(w.random.IntN(2)))
					}
					pass(time.Second)
				default:
					for range 1 + kind%2 {
						w.change()
					}
					w.assignTo(v, r.Cluster("whole").serving.Load())
				}
				pass(time.Millisecond)
				wantEqual(t, fmt.Sprint("hosts at step ", step), w.describe("parts", numbers[0]), w.describe("whole", numbers[1]))
				after := r.Cluster("parts").serving.Load().balanced().listing()
				if after != before && slices.ContainsFunc(after.blocks, func(b *block) bool { return slices.Contains(before.blocks, b) }) {
					shared++
				}
				checkIndexAndPicks(t, r.Cluster("parts"), after)
			}
			if shared < 150 && !t.Failed() {
				t.Errorf("only %d of 300 updates shared a block", shared)
			}
		})
	}
}

func checkIndexAndPicks(t *testing.T, c *Cluster, l *listing) {
	t.Helper()
	addresses := map[assignment.Address]struct{}{}
	for _, m := range l.members() {
		addresses[m.Endpoint.Address] = struct{}{}
	}
	if l.parts != nil && !maps.Equal(addresses, l.parts.addresses) {
		t.Errorf("the index has %v, want %v", l.parts.addresses, addresses)
	}
	for range 5 {
		p, err := c.Pick(Hint{})
		if err == nil && !slices.ContainsFunc(l.members(), func(m member) bool { return m.Host == p.Host() }) {
			t.Errorf("picked %v, which has left", p.Host().Addr())
		}
		p.Done(Result{})
	}
}

func TestRosterFindsEachMemberOnce(t *testing.T) {
	random, all := rand.New(rand.NewPCG(1, 0)), fleet(0, 60).Groups[0].Endpoints
	for range 300 {
		members, left := make([]member, random.IntN(50)), map[assignment.Address]int{}
		for i := range members {
			members[i].Endpoint = &all[random.IntN(len(all))]
			left[members[i].Endpoint.Address]++
		}
		r, found := new(balanced).newRoster(members), map[int]bool{}
		for step := range 80 {
			id := all[random.IntN(len(all))].Address
			if step < len(members) && random.IntN(3) > 0 {
				id = members[step].Endpoint.Address
			}
			count, known := left[id]
			switch i := r.claim(id); {
			case !known && i == nobody, known && count == 0 && i == claimed:
			case count > 0 && i >= 0 && !found[i] && members[i].Endpoint.Address == id:
				found[i] = true
			default:
				t.Fatalf("got %d for an identity that has %d members left (known: %t)", i, count, known)
			}
			left[id] = max(0, count-1)
		}
	}
}
