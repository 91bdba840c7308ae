package main

import (
	"context"
	"fmt"

	"github.com/hearth/hearth/bench/internal/report"
)

// routes compares requests to the first and the last route of one virtual host, in one process for each kind of match.
func (s *suite) routes(ctx context.Context) error {
	b, err := s.helper(ctx, "backend", "")
	if err != nil {
		return err
	}
	transport := s.client(newTransport())
	path := func(i int) string { return fmt.Sprintf("/api/v1/service-%08d/items", i) }
	kinds := []struct {
		row, name, match, rest string
		first, last            []float64
	}{{row: "RoutesPrefix", name: "prefix", match: "prefix: ", rest: "/42"}, {row: "RoutesExact", name: "exact", match: "path: "}}
	var steps []func() error
	plan := s.usualSampling()
	plan.requests = max(plan.requests/4, 1) // these rows need only tell a scan from an index
	for i := range kinds {
		kind, proxy := &kinds[i], frontOf(b.address)
		proxy.routes = nil
		for n := range s.routeCount {
			proxy.routes = append(proxy.routes, routeTo(kind.match+path(n), "backend"))
		}
		proxy.routes = append(proxy.routes, routeTo("path: /ready", "backend"))
		p, err := s.launch(ctx, s.hearth(proxy.bootstrap))
		if err != nil {
			return err
		}
		steps = append(steps, plan.step(ctx, toPath{transport, path(0) + kind.rest}, p.address, p.spent, &kind.first),
			plan.step(ctx, toPath{transport, path(s.routeCount-1) + kind.rest}, p.address, p.spent, &kind.last))
	}
	if err := s.takeTurns(ctx, plan, steps...); err != nil {
		return err
	}
	for _, kind := range kinds {
		s.results.Add(report.Row{
			Name: kind.row, Work: fmt.Sprintf("A request to the last of %s %s routes: CPU", report.Grouped(s.routeCount), kind.name),
			Unit: report.CPU, Hearth: kind.last, Paired: true, Floor: report.Of("the first", kind.first), Target: new(2.0),
		})
	}
	return nil
}
