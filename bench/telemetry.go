package main

import (
	"context"
	"log/slog"
	"math"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter/otlp"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/stats"
)

// neverSampled is a connection manager's tracing that starts a trace for each request, and samples none.
const neverSampled = `tracing: {random_sampling: {value: 0}, provider: {name: otlp, typed_config: {
	"@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig, grpc_service: {envoy_grpc: {cluster_name: backend}}}}},`

// telemetry adds the cost of what every request records. Bare is the CPU of a request without filters.
func (s *suite) telemetry(ctx context.Context, transport http.RoundTripper, backend string, bare []float64) error {
	var timings []float64
	for range s.count {
		timings = append(timings, histogramCost(100*s.requests))
	}
	s.results.Add(report.Row{
		Name: "ProxyHistograms", Work: "The default histograms of a request and its two connections: CPU", Unit: report.CPU,
		Hearth: timings, Floor: report.Of("a whole request", bare), Target: new(0.05),
	})
	without, err := s.allocations(ctx, transport, backend, "")
	if err != nil {
		return err
	}
	with, err := s.allocations(ctx, transport, backend, neverSampled)
	if err != nil {
		return err
	}
	s.results.Add(report.Row{ // rounded, since the whole process is counted, and the IDs of new traces are made 128 at a time
		Name: "ProxyUnsampled", Work: "Allocations that tracing adds to a request that is not sampled", Unit: report.Count,
		Hearth: []float64{max(math.Round(with-without), 0)}, Target: new(0.0),
	})
	return nil
}

// histogramCost times the histograms' own work for one request, because no configuration turns them off: stats_matcher only
// hides them. It takes the worst case, in which the request has both of its connections to itself and each value needs two readings
// of the clock.
func histogramCost(requests int) float64 {
	var histograms [5]stats.Histogram // a request's time and a connection's length on either side, and the time to connect
	began := time.Now()
	for n := range requests {
		for i := range histograms {
			start := time.Now()
			histograms[i].Record(uint64(time.Since(start).Milliseconds()) + uint64(n%1000))
		}
	}
	return float64(time.Since(began)) / float64(requests)
}

// boundSocket is a socket that already listens.
type boundSocket struct{ net.Listener }

func (boundSocket) Listen() error { return nil }

// allocations counts those of a request, its client's included, through a proxy in this process whose connection manager has
// these fields.
func (s *suite) allocations(ctx context.Context, transport http.RoundTripper, backend, fields string) (float64, error) {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	address, boot, f := socket.Addr().String(), new(server.Bootstrap), frontOf(backend)
	f.manager = fields
	if err := boot.Merge("bench.yaml", []byte(f.bootstrap(address))); err != nil {
		return 0, err
	}
	srv, err := server.New(boot, server.Options{
		Logger: slog.New(slog.DiscardHandler), Filters: proxy.Filters(proxy.Options{Filters: otlp.Definitions()}),
		Bind: func(string, string) (lds.Socket, error) { return boundSocket{socket}, nil },
	})
	if err != nil {
		return 0, err
	}
	defer srv.Close()
	if err := srv.Start(ctx); err != nil {
		return 0, err
	}
	if err := drive(ctx, transport, address, s.requests/10); err != nil {
		return 0, err
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err = drive(ctx, transport, address, s.requests)
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / float64(s.requests), err
}
