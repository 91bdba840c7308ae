package main

import (
	"context"
	"errors"
	"runtime"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
)

// loads is the samples of cold loads of one mesh.
type loads struct {
	cpu, wall, heap, goroutines []float64
	usedCPU, usedHeap           []float64 // with one pick from every cluster added
}

func (l *loads) add(c cost, heap float64, goroutines int) {
	l.cpu, l.wall = append(l.cpu, c.cpu), append(l.wall, c.wall)
	l.heap, l.goroutines = append(l.heap, heap), append(l.goroutines, float64(goroutines))
}

func (s *suite) plot(subject string, m mesh.Mesh, l loads) {
	s.results.Plot(report.Point{Subject: subject, Clusters: m.Clusters, CPU: report.Median(l.cpu), Heap: report.Median(l.heap)})
}

// loadStep returns a step that loads the rig's resources into a new server.
func (s *suite) loadStep(ctx context.Context, r *rig, samples *loads) func() error {
	return func() error {
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		srv, err := s.newServer(r.bootstrap(), r.address)
		if err != nil {
			return err
		}
		defer srv.Close()
		c, err := s.profiled(func() error { return s.start(ctx, srv) })
		if err != nil {
			return err
		}
		if err := r.sync(); errors.Is(err, errRejected) && r.mesh.Clusters == 0 {
			s.say("%v", err) // the rest of a recording is still worth measuring
		} else if err != nil {
			return err
		}
		for _, late := range srv.Status().TimedOut {
			s.say("%v", late)
		}
		heapGrowth := liveHeap() - heap
		samples.add(c, heapGrowth, runtime.NumGoroutine()-goroutines)
		if err := s.profileHeap(); err != nil {
			return err
		}
		picks, err := spent(func() error { return r.pickFromAll(srv) })
		samples.usedCPU, samples.usedHeap = append(samples.usedCPU, c.cpu+picks.cpu), append(samples.usedHeap, liveHeap()-heap)
		return err
	}
}

// loadBesideFloor measures cold loads of a rig, and the decoding of the same bytes.
func (s *suite) loadBesideFloor(ctx context.Context, what string, count int, r *rig) (hearth, floor loads, err error) {
	if err := s.repeat(ctx, what, count, s.loadStep(ctx, r, &hearth), r.floorStep(&floor.cpu)); err != nil {
		return hearth, floor, err
	}
	heap, err := r.decodedHeap()
	floor.heap = []float64{heap}
	if r.mesh.Clusters > 0 {
		s.plot("Hearth", r.mesh, hearth)
		s.plot("Unmarshal + ValidateAll", r.mesh, floor)
	}
	return hearth, floor, err
}

// loadTargets is the most that the figures of [loads] may be, against their floors. Each may be nil.
type loadTargets struct{ cpu, heap, usedCPU, usedHeap *float64 }

func (s *suite) addLoad(name, work string, hearth, floor loads, target loadTargets) {
	s.results.Add(report.Row{Name: name, Work: work + ": CPU", Unit: report.CPU, Hearth: hearth.cpu, Paired: true, Floor: report.Of("D", floor.cpu), Target: target.cpu})
	s.results.Add(report.Row{Name: name, Work: "… time until all can be picked", Unit: report.Time, Hearth: hearth.wall})
	s.results.Add(report.Row{Name: name, Work: "… retained heap", Unit: report.Bytes, Hearth: hearth.heap, Floor: report.Of("decoded", floor.heap), Target: target.heap})
	name += "Used"
	s.results.Add(report.Row{Name: name, Work: "… with a first pick from every cluster: CPU", Unit: report.CPU, Hearth: hearth.usedCPU, Paired: true, Floor: report.Of("D", floor.cpu), Target: target.usedCPU})
	s.results.Add(report.Row{Name: name, Work: "… and retained heap", Unit: report.Bytes, Hearth: hearth.usedHeap, Floor: report.Of("decoded", floor.heap), Target: target.usedHeap})
}

func (s *suite) load(ctx context.Context) error {
	r, err := s.serve(ctx, sized(s.clusters, s.hosts))
	if err != nil {
		return err
	}
	hearth, floor, err := s.loadBesideFloor(ctx, describe(r.mesh), s.count, r)
	if err == nil {
		s.addLoad("Load", "Cold load, "+describe(r.mesh), hearth, floor, loadTargets{cpu: new(0.6), heap: new(0.25), usedCPU: new(0.75), usedHeap: new(0.33)})
	}
	return err
}

// scale compares the large mesh with the usual one, and fills in the smaller sizes of the chart.
func (s *suite) scale(ctx context.Context) error {
	for clusters := s.small; clusters < s.clusters; clusters *= 10 {
		r, err := s.serve(ctx, sized(clusters, s.hosts))
		if err != nil {
			return err
		}
		_, _, err = s.loadBesideFloor(ctx, describe(r.mesh), s.count, r)
		r.stop()
		if err != nil {
			return err
		}
	}
	usual, err := s.serve(ctx, sized(s.clusters, s.hosts))
	if err != nil {
		return err
	}
	s.say("generating %s clusters", report.Grouped(s.large))
	large, err := s.serve(ctx, sized(s.large, s.hosts))
	if err != nil {
		return err
	}
	var ofUsual, ofLarge loads
	if err := s.repeat(ctx, describe(large.mesh), min(s.count, 3), s.loadStep(ctx, usual, &ofUsual), s.loadStep(ctx, large, &ofLarge)); err != nil {
		return err
	}
	s.plot("Hearth", usual.mesh, ofUsual)
	s.plot("Hearth", large.mesh, ofLarge)
	at, target := "at "+report.Grouped(s.clusters), new(1.2*float64(s.large)/float64(s.clusters))
	s.results.Add(report.Row{Name: "Scale", Work: "Cold load, " + describe(large.mesh) + ": CPU", Unit: report.CPU, Hearth: ofLarge.cpu, Floor: report.Of(at, ofUsual.cpu), Target: target})
	s.results.Add(report.Row{Name: "Scale", Work: "… retained heap", Unit: report.Bytes, Hearth: ofLarge.heap, Floor: report.Of(at, ofUsual.heap), Target: target})
	s.results.Add(report.Row{Name: "Scale", Work: "… goroutines", Unit: report.Count, Hearth: ofLarge.goroutines, Floor: report.Of(at, ofUsual.goroutines), Target: new(1.0)})
	return nil
}
