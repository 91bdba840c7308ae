package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hearth/hearth/bench/internal/report"
)

// roundTrip measures a cluster's RoundTripper in both versions of HTTP.
func (s *suite) roundTrip(ctx context.Context) error {
	if err := s.roundTripOver(ctx, "HTTP/1.1", "RoundTrip", "backend", staticCluster, s.client(newTransport())); err != nil {
		return err
	}
	return s.roundTripOver(ctx, "HTTP/2", "RoundTripHTTP2", "http2backend", http2Cluster, s.client(newHTTP2Transport()))
}

func (s *suite) roundTripOver(ctx context.Context, version, row, role string, cluster func(name, address string) string, transport *http.Transport) error {
	b, err := s.helper(ctx, role, "")
	if err != nil {
		return err
	}
	srv, err := s.running(ctx, fmt.Sprintf("static_resources: {clusters: [%s]}", cluster("backend", b.address)), b.address)
	if err != nil {
		return err
	}
	liveHeap()
	var hearth, peer []float64
	plan := s.usualSampling()
	if err := s.takeTurns(ctx, plan,
		plan.step(ctx, srv.Cluster("backend"), b.address, s.profiled, &hearth), plan.step(ctx, transport, b.address, spent, &peer),
	); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: row, Work: "An " + version + " request through a cluster's RoundTripper: CPU", Unit: report.CPU,
		Hearth: hearth, Paired: true, Peer: report.Of("http.Transport", peer), Target: new(0.7),
	})
	return nil
}
