package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"slices"
	"strconv"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/upstream"
)

// move is a prepared change of one host's address.
type move struct {
	cluster *upstream.Cluster
	host    int
	to      string
	push    push
}

// mover makes changes of one host at a time, spread over a mesh.
type mover struct {
	live
	moves []move
	made  int
}

// newMover prepares two moves for each of so many clusters.
func newMover(l live, clusters int) (*mover, error) {
	m := &mover{live: l}
	for _, port := range []uint16{8081, 8082} {
		for n := range clusters {
			i, host := n*l.mesh.Clusters/clusters, l.mesh.Hosts/2
			to := netip.AddrPortFrom(l.mesh.Address(i, host).Addr(), port)
			p, err := l.prepare(mesh.Response(mesh.Pack(l.mesh.Moved(i, host, to))))
			if err != nil {
				return nil, err
			}
			m.moves = append(m.moves, move{l.server.Cluster(mesh.Name(i)), host, to.String(), p})
		}
	}
	return m, nil
}

// change has the next move pushed, waits until the cluster lists the new address, and picks from the cluster.
func (m *mover) change(ctx context.Context) error {
	next, sent := m.moves[m.made%len(m.moves)], false
	for hosts := range next.cluster.Watch(ctx) {
		if !sent {
			if err := m.send(next.push); err != nil {
				return err
			}
			sent = true
		} else if len(hosts) > next.host && hosts[next.host].Host.Addr().String() == next.to {
			m.made++
			return pickOnce(next.cluster)
		}
	}
	return fmt.Errorf("a change of %s took no effect: %w", next.cluster.Name(), ctx.Err())
}

// measureChanges makes n changes, and returns the cost of one.
func (s *suite) measureChanges(ctx context.Context, m *mover, n int) (cost, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	c, err := s.profiled(func() error {
		for range n {
			if err := m.change(ctx); err != nil {
				return err
			}
		}
		return m.sync()
	})
	return cost{cpu: c.cpu / float64(n), wall: c.wall / float64(n)}, err
}

// delta loads each mesh anew for each sample, so that the small one does not share a heap with the large one.
func (s *suite) delta(ctx context.Context) error {
	var samples [2]loads
	var steps []func() error
	for i, clusters := range []int{s.clusters, s.small} {
		r, err := s.serve(ctx, sized(clusters, s.hosts))
		if err != nil {
			return err
		}
		r.useDelta = true
		steps = append(steps, func() error {
			srv, err := s.loaded(ctx, r)
			if err != nil {
				return err
			}
			defer srv.Close()
			m, err := newMover(live{r, srv}, min(clusters, s.changes, 100))
			if err != nil {
				return err
			}
			runtime.GC()
			c, err := s.measureChanges(ctx, m, s.changes)
			samples[i].add(c, 0, 0)
			return err
		})
	}
	if err := s.repeat(ctx, report.Grouped(s.changes)+" changes", s.count, steps...); err != nil {
		return err
	}
	work, among := "One host changed over delta, among "+report.Grouped(s.clusters)+" clusters: CPU", "among "+report.Grouped(s.small)
	s.results.Add(report.Row{Name: "Delta", Work: work, Unit: report.CPU, Hearth: samples[0].cpu, Floor: report.Of(among, samples[1].cpu), Target: new(2.0)})
	s.results.Add(report.Row{Name: "Delta", Work: "… time from push to effect", Unit: report.Time, Hearth: samples[0].wall, Floor: report.Of(among, samples[1].wall)})
	return nil
}

func (s *suite) wide(ctx context.Context) error {
	const rounds = 10 // enough to take in the collector's share
	l, err := s.goLive(ctx, sized(1, s.wideHosts), s.useDelta)
	if err != nil {
		return err
	}
	defer l.close()
	m, err := newMover(l, 1)
	if err != nil {
		return err
	}
	assignment := slices.Repeat([]*discoveryv3.DiscoveryResponse{mesh.Response(mesh.Pack(l.mesh.Assignment(0)))}, rounds)
	var hearth, floor loads
	if err := s.repeat(ctx, report.Grouped(s.wideHosts)+" hosts", s.count, func() error {
		runtime.GC()
		c, err := s.measureChanges(ctx, m, rounds)
		hearth.add(c, 0, 0)
		return err
	}, func() error {
		runtime.GC()
		c, err := spent(func() error { return decode(assignment, func(proto.Message) error { return nil }) })
		floor.cpu = append(floor.cpu, c.cpu/rounds)
		return err
	}); err != nil {
		return err
	}
	work := "One host changed in a cluster of " + report.Grouped(s.wideHosts) + ": CPU"
	s.results.Add(report.Row{Name: "Wide", Work: work, Unit: report.CPU, Hearth: hearth.cpu, Paired: true, Floor: report.Of("Unmarshal", floor.cpu), Target: new(0.2)})
	s.results.Add(report.Row{Name: "Wide", Work: "… time from push to effect", Unit: report.Time, Hearth: hearth.wall})
	return nil
}

// resend sends every cluster and assignment again. That has no effect to wait for, so a change of one host follows on
// the same stream, and the sample ends when that has taken effect and every response is answered.
func (s *suite) resend(ctx context.Context) error {
	r, err := s.serve(ctx, sized(s.clusters, s.hosts))
	if err != nil {
		return err
	}
	r.useDelta = false
	var forms [2][]push // the first bytes, and the other bytes
	for _, response := range r.mesh.Responses() {
		for i, form := range []*discoveryv3.DiscoveryResponse{response, mesh.Reordered(response)} {
			p, err := r.prepare(form)
			if err != nil {
				return err
			}
			forms[i] = append(forms[i], p)
		}
	}
	var cpu [2][]float64
	var floor, rebuilt []float64
	if err := s.repeat(ctx, describe(r.mesh), s.count, func() error {
		costs, n, err := s.resendEach(ctx, r, forms)
		cpu[0], cpu[1], rebuilt = append(cpu[0], costs[0].cpu), append(cpu[1], costs[1].cpu), append(rebuilt, float64(n))
		return err
	}, r.floorStep(&floor)); err != nil {
		return err
	}
	d := report.Of("D", floor)
	s.results.Add(report.Row{Name: "ResendSame", Work: "Full SotW resend, same bytes: CPU", Unit: report.CPU, Hearth: cpu[0], Paired: true, Floor: d, Target: new(0.1)})
	s.results.Add(report.Row{Name: "ResendOther", Work: "… same meaning in other bytes: CPU", Unit: report.CPU, Hearth: cpu[1], Paired: true, Floor: d, Target: new(1.0)})
	s.results.Add(report.Row{Name: "Rebuilt", Work: "… clusters rebuilt", Unit: report.Count, Hearth: []float64{slices.Max(rebuilt)}, Target: new(0.0)})
	return nil
}

func (s *suite) resendEach(ctx context.Context, r *rig, forms [2][]push) (costs [2]cost, rebuilt int, err error) {
	srv, err := s.loaded(ctx, r)
	if err != nil {
		return costs, 0, err
	}
	defer srv.Close()
	l := live{r, srv}
	marker, err := newMover(l, 1)
	if err != nil {
		return costs, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	before := l.hosts()
	for i, pushes := range forms {
		liveHeap()
		if costs[i], err = s.profiled(func() error {
			return errors.Join(r.send(pushes[0]), r.send(pushes[1]), marker.change(ctx), r.sync())
		}); err != nil {
			return costs, 0, err
		}
	}
	for i, hosts := range l.hosts() {
		if !slices.Equal(hosts, before[i]) {
			rebuilt++
		}
	}
	page := httptest.NewRecorder()
	srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/stats?filter=cluster_modified", nil))
	modified, err := strconv.Atoi(field(page.Body.String(), "cluster_manager.cluster_modified"))
	return costs, max(rebuilt, modified), err
}

// hosts lists the hosts of every cluster but the first, whose change marks the end of a resend.
func (l live) hosts() (all [][]*upstream.Host) {
	for i := 1; i < l.mesh.Clusters; i++ {
		var hosts []*upstream.Host
		for _, h := range l.server.Cluster(mesh.Name(i)).Hosts() {
			hosts = append(hosts, h.Host)
		}
		all = append(all, hosts)
	}
	return all
}
