package main

import (
	"context"

	"github.com/hearth/hearth/bench/internal/report"
)

// memory compares the peak memory of the binary with the mesh, and with one cluster.
func (s *suite) memory(ctx context.Context) error {
	idle, err := s.serve(ctx, sized(1, s.hosts))
	if err != nil {
		return err
	}
	full, err := s.serve(ctx, sized(s.clusters, s.hosts))
	if err != nil {
		return err
	}
	var growth []float64
	if err := s.repeat(ctx, describe(full.mesh), s.count, func() error {
		base, err := s.peakOfBinary(ctx, idle)
		if err != nil {
			return err
		}
		peak, err := s.peakOfBinary(ctx, full)
		growth = append(growth, peak-base)
		return err
	}); err != nil {
		return err
	}
	decoded, err := full.decodedHeap()
	if err == nil {
		s.results.Add(report.Row{
			Name: "PeakMemory", Work: "Growth of the binary's peak memory", Unit: report.Bytes,
			Hearth: growth, Floor: report.Of("decoded", []float64{decoded}), Target: new(0.75),
		})
	}
	return err
}

func (s *suite) peakOfBinary(ctx context.Context, r *rig) (float64, error) {
	p, err := s.launch(ctx, s.hearth(func(admin string) string { return r.bootstrap() + adminAt(admin) }))
	if err != nil {
		return 0, err
	}
	defer p.Stop()
	if err := r.sync(); err != nil {
		return 0, err
	}
	return peakMemory(p.Pid())
}

func adminAt(address string) string { return "\nadmin: {address: " + socketAddress(address) + "}\n" }
