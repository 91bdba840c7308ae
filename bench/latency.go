package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/upstream"
)

// slowHost measures the tail of latencies when one host of ten answers ten times as slowly. The hosts are sleeps, so the
// figure shows the policy alone.
func (s *suite) slowHost(ctx context.Context) error {
	var hosts []string
	for port := 1; port <= 10; port++ {
		hosts = append(hosts, fmt.Sprintf("{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}", port))
	}
	srv, err := s.running(ctx, fmt.Sprintf(`static_resources: {clusters: [
  {name: least, lb_policy: LEAST_REQUEST, load_assignment: %[1]s},
  {name: latency, load_assignment: %[1]s, load_balancing_policy: {policies: [{typed_extension_config: {name: peak_ewma, typed_config: {
    "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.peak_ewma.v3alpha.PeakEwma}}}]}}]}`,
		"{cluster_name: x, endpoints: [{lb_endpoints: ["+strings.Join(hosts, ", ")+"]}]}"), "")
	if err != nil {
		return err
	}
	var hearth, peer []float64
	step := func(cluster string, samples *[]float64) func() error {
		return func() error {
			p99, err := tailLatency(srv.Cluster(cluster), min(s.requests, 4000))
			*samples = append(*samples, float64(p99))
			return err
		}
	}
	if err := s.repeat(ctx, "requests beside a slow host", s.count, step("latency", &hearth), step("least", &peer)); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "SlowHost", Work: "p99 under peak EWMA, with one host of ten at 20 ms and the rest at 2 ms", Unit: report.Time,
		Hearth: hearth, Peer: report.Of("least request", peer),
	})
	return nil
}

func tailLatency(c *upstream.Cluster, requests int) (time.Duration, error) {
	latencies := make([]time.Duration, requests)
	var callers errgroup.Group
	callers.SetLimit(16)
	for i := range latencies {
		callers.Go(func() error {
			began, work := time.Now(), 2*time.Millisecond
			pick, err := c.Pick(upstream.Hint{})
			if err != nil {
				return err
			}
			if pick.Host().Addr().String() == "127.0.0.1:1" {
				work *= 10
			}
			time.Sleep(work)
			pick.Done(upstream.Result{})
			latencies[i] = time.Since(began)
			return nil
		})
	}
	err := callers.Wait()
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100], err
}
