package main

import (
	"context"
	"debug/buildinfo"
	"os"
	"runtime"
	"strings"

	"github.com/hearth/hearth/bench/internal/report"
)

// What examples/embed, which imports only package server, came to at the release. A size compares only with one from the same
// compiler and platform.
const (
	release         = "at 99d2341"
	releasedBytes   = 42_473_941
	releasedModules = 20
	releasedBy      = "go1.26 linux/amd64"
)

// footprint measures what a user pays before any configuration.
func (s *suite) footprint(ctx context.Context) error {
	var idle []float64
	if err := s.repeat(ctx, "an idle binary", s.count, func() error {
		p, err := s.launch(ctx, s.hearth(adminAt))
		if err != nil {
			return err
		}
		defer p.Stop()
		peak, err := peakMemory(p.Pid())
		idle = append(idle, peak)
		return err
	}); err != nil {
		return err
	}
	size, modules, err := weigh(s.hearthBinary)
	if err != nil {
		return err
	}
	s.results.Add(report.Row{Name: "Binary", Work: "The binary: size", Unit: report.Bytes, Hearth: size})
	s.results.Add(report.Row{Name: "Binary", Work: "… modules", Unit: report.Count, Hearth: modules})
	s.results.Add(report.Row{Name: "BinaryIdle", Work: "… resident memory when idle", Unit: report.Bytes, Hearth: idle})

	embed, err := s.build(ctx, "examples/embed")
	if err != nil {
		return err
	}
	size, modules, err = weigh(embed)
	if err != nil {
		return err
	}
	row := report.Row{Name: "Embed", Work: "A program that imports only server: size", Unit: report.Bytes, Hearth: size}
	compiler, platform, _ := strings.Cut(releasedBy, " ")
	if strings.HasPrefix(runtime.Version(), compiler+".") && platform == runtime.GOOS+"/"+runtime.GOARCH {
		row.Floor, row.Target = report.Of(release, []float64{releasedBytes}), new(1.1)
	}
	s.results.Add(row)
	s.results.Add(report.Row{
		Name: "Embed", Work: "… modules", Unit: report.Count, Hearth: modules, Floor: report.Of(release, []float64{releasedModules}), Target: new(1.1),
	})
	return nil
}

// weigh gives a program's size, and counts the other modules that it links.
func weigh(path string) (size, modules []float64, err error) {
	file, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	build, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	return []float64{float64(file.Size())}, []float64{float64(len(build.Deps))}, nil
}
