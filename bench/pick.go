package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/upstream"
)

// picker makes batchSize picks, each with its Done. It suits several goroutines at once.
type picker func() error

const (
	batchSize  = 1024
	hashHeader = "X-User"
)

func hashKey(i int) string { return fmt.Sprint("user-", i) }

// policy is a way of balancing that both Hearth and grpc-go have.
type policy struct {
	name, title          string
	envoy                clusterv3.Cluster_LbPolicy
	weighted             bool
	grpcName, grpcConfig string
}

func policies() []policy {
	return []policy{
		{"RoundRobin", "round robin", clusterv3.Cluster_ROUND_ROBIN, false, "round_robin", ""},
		{"Weighted", "weighted round robin", clusterv3.Cluster_ROUND_ROBIN, true, "weighted_round_robin", `{"blackoutPeriod": "0s", "weightUpdatePeriod": "0.1s"}`},
		{"LeastRequest", "least request", clusterv3.Cluster_LEAST_REQUEST, false, "least_request_experimental", `{}`},
		{"RingHash", "ring hash of a header", clusterv3.Cluster_RING_HASH, false, "ring_hash_experimental", `{"requestHashHeader": "x-user"}`},
	}
}

func (s *suite) pick(ctx context.Context) error {
	var allocations []float64
	for _, p := range policies() {
		most, err := s.pickWith(ctx, p)
		if err != nil {
			return err
		}
		allocations = append(allocations, most)
	}
	s.results.Add(report.Row{Name: "PickAllocations", Work: "… allocations in 1,000 picks, worst policy", Unit: report.Count, Hearth: []float64{slices.Max(allocations)}, Target: new(0.0)})
	return nil
}

func (s *suite) pickWith(ctx context.Context, p policy) (allocations float64, err error) {
	l, err := s.goLive(ctx, mesh.Mesh{Clusters: 1, Hosts: s.pickHosts, Policy: p.envoy, Weighted: p.weighted}, s.useDelta)
	if err != nil {
		return 0, err
	}
	defer l.close()
	peer, closePeer, err := newGRPCPicker(ctx, p, l.mesh)
	if err != nil {
		return 0, err
	}
	defer closePeer()
	c := l.server.Cluster(mesh.Name(0))

	for threads := 1; threads <= 2; threads++ {
		var hearth, grpc, perThousand []float64
		step := func(measure func(func() error) (cost, error), pick picker, samples *[]float64) func() error {
			return func() error {
				var picks float64
				runtime.GC()
				c, err := measure(func() (err error) { picks, err = pickFor(s.window, threads, pick); return err })
				*samples = append(*samples, c.cpu/picks)
				if samples == &hearth {
					perThousand = append(perThousand, math.Floor(1000*c.allocations/picks))
				}
				return err
			}
		}
		steps := []func() error{step(s.profiled, hearthPicker(c, p), &hearth), step(spent, peer, &grpc)}
		row := report.Row{Name: fmt.Sprintf("Pick%s/threads=%d", p.name, threads), Work: "… at 2 threads", Unit: report.CPU, Paired: true, Target: new(0.25)}
		if threads == 1 {
			row.Work = "Pick and Done, " + p.title + ": CPU"
		}
		if p.envoy == clusterv3.Cluster_ROUND_ROBIN && !p.weighted {
			row.Target = nil // the peer is one atomic addition, so the ratio measures the processor
		}
		if err := s.repeat(ctx, fmt.Sprintf("%s, threads: %d", p.title, threads), s.count, steps...); err != nil {
			return 0, err
		}
		row.Hearth, row.Peer = hearth, report.Of("grpc-go", grpc)
		s.results.Add(row)
		allocations = max(allocations, report.Median(perThousand))
	}
	return allocations, nil
}

func pickFor(window time.Duration, threads int, pick picker) (picks float64, err error) {
	var g errgroup.Group
	var batches atomic.Int64
	start := time.Now()
	for range threads {
		g.Go(func() error {
			for n := int64(1); ; n++ {
				if err := pick(); err != nil || time.Since(start) > window {
					batches.Add(n)
					return err
				}
			}
		})
	}
	err = g.Wait()
	return float64(batches.Load() * batchSize), err
}

// hearthPicker takes picks as RoundTrip does, which has the same way through the cluster as PickFor. It ends them with Done,
// and so can count in a crowded host's counters for each processor, which RoundTrip does not.
func hearthPicker(c *upstream.Cluster, p policy) picker {
	requests := make([]*http.Request, batchSize)
	for i := range requests {
		requests[i] = &http.Request{Header: http.Header{hashHeader: {hashKey(i)}}}
	}
	hashes := p.envoy == clusterv3.Cluster_RING_HASH
	return func() error {
		var hint upstream.Hint
		for _, req := range requests {
			if hashes {
				hint.Hash, hint.HasHash = xxhash.Sum64String(req.Header.Get(hashHeader)), true
			}
			p, err := c.PickFor(req, hint)
			if err != nil {
				return err
			}
			p.Done(upstream.Result{})
		}
		return nil
	}
}

// churn times single picks from a cluster at rest, and while its hosts are being replaced.
func (s *suite) churn(ctx context.Context) error {
	l, err := s.goLive(ctx, sized(1, s.pickHosts), s.useDelta)
	if err != nil {
		return err
	}
	defer l.close()
	m, err := newMover(l, 1)
	if err != nil {
		return err
	}
	c, window := l.server.Cluster(mesh.Name(0)), 10*s.window
	var quiet, busy []float64
	if err := s.repeat(ctx, fmt.Sprintf("%d changes a second", s.churnRate), s.count, func() error {
		end := time.Now().Add(window)
		p99, err := pickP99(c, func() bool { return time.Now().After(end) })
		quiet = append(quiet, p99)
		return err
	}, func() error {
		var g errgroup.Group
		var over atomic.Bool
		g.Go(func() error {
			defer over.Store(true)
			return s.keepChanging(ctx, m, window)
		})
		p99, err := pickP99(c, over.Load)
		busy = append(busy, p99)
		return errors.Join(err, g.Wait())
	}); err != nil {
		return err
	}
	rate := float64(m.made) / (window.Seconds() * float64(s.count))
	s.results.Add(report.Row{
		Name: "Churn", Work: fmt.Sprintf("Pick and Done during %.0f changes a second: p99", rate), Unit: report.Time,
		Hearth: busy, Floor: report.Of("quiet", quiet), Target: new(2.0),
	})
	return nil
}

func (s *suite) keepChanging(ctx context.Context, m *mover, window time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, window+s.timeout)
	defer cancel()
	for n, start := 0, time.Now(); n == 0 || time.Since(start) < window; n++ {
		if err := m.change(ctx); err != nil {
			return err
		}
		time.Sleep(min(time.Duration(n+1)*time.Second/time.Duration(s.churnRate), window) - time.Since(start))
	}
	return nil
}

// pickP99 times each pick on its own, and takes off what reading the clock costs.
func pickP99(c *upstream.Cluster, over func() bool) (float64, error) {
	picks, clock := new(histogram), new(histogram)
	for origin, more := time.Now(), true; more; more = !over() {
		for range batchSize {
			before := time.Since(origin)
			start := time.Since(origin)
			if err := pickOnce(c); err != nil {
				return 0, err
			}
			picks.add(time.Since(origin) - start)
			clock.add(start - before)
		}
	}
	return picks.quantile(0.99) - clock.quantile(0.5), nil
}

// histogram counts each nanosecond up to 65 µs, and puts longer times in its last bucket.
type histogram struct {
	buckets [1 << 16]uint32
	total   float64
}

func (h *histogram) add(d time.Duration) {
	h.buckets[min(int(d), len(h.buckets)-1)]++
	h.total++
}

func (h *histogram) quantile(q float64) float64 {
	ns := 0
	for seen := float64(h.buckets[0]); seen < q*h.total; seen += float64(h.buckets[ns]) {
		ns++
	}
	return float64(ns)
}
