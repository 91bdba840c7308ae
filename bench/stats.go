package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/upstream"
)

// stats compares Hearth's statistics, once every cluster has counted something, with the same series in CounterVecs.
func (s *suite) stats(ctx context.Context) error {
	var hearth, peer loads
	page, err := s.hearthStats(ctx, &hearth)
	if err != nil {
		return err
	}
	before := liveHeap()
	registry, series, err := counterVecs(page)
	if err != nil {
		return err
	}
	peer.heap = []float64{liveHeap() - before}
	runtime.KeepAlive(page)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	if err := s.repeat(ctx, "CounterVec's scrape", min(s.count, 2), func() error {
		runtime.GC()
		c, err := spent(func() error { return scrape(handler) })
		peer.cpu = append(peer.cpu, c.cpu)
		return err
	}); err != nil {
		return err
	}
	work := fmt.Sprintf("Stats of %s clusters, %s series: scrape CPU", report.Grouped(s.clusters), report.Grouped(series))
	s.results.Add(report.Row{Name: "Stats", Work: work, Unit: report.CPU, Hearth: hearth.cpu, Peer: report.Of("CounterVec", peer.cpu), Target: new(0.05)})
	s.results.Add(report.Row{Name: "Stats", Work: "… heap", Unit: report.Bytes, Hearth: hearth.heap, Peer: report.Of("CounterVec", peer.heap), Target: new(0.05)})
	return nil
}

// hearthStats measures what counting and scraping add to a loaded server, and returns its page.
func (s *suite) hearthStats(ctx context.Context, samples *loads) (page string, err error) {
	l, err := s.goLive(ctx, sized(s.clusters, s.hosts), s.useDelta)
	if err != nil {
		return "", err
	}
	defer l.close()
	before := liveHeap()
	for i := range s.clusters {
		p, err := l.server.Cluster(mesh.Name(i)).Pick(upstream.Hint{})
		if err != nil {
			return "", err
		}
		p.Done(upstream.Result{Err: upstream.ErrTimeout}) // a success would not make the cluster's block of counters
	}
	handler := l.server.AdminHandler()
	if err := s.repeat(ctx, "Hearth's scrape", s.count, func() error {
		runtime.GC()
		c, err := s.profiled(func() error { return scrape(handler) })
		samples.cpu = append(samples.cpu, c.cpu)
		return err
	}); err != nil {
		return "", err
	}
	samples.heap = []float64{liveHeap() - before}
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/stats/prometheus", nil))
	return w.Body.String(), s.profileHeap()
}

// scrape asks for uncompressed text, and drops it.
func scrape(handler http.Handler) error {
	w := httptest.NewRecorder()
	w.Body = nil
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/stats/prometheus", nil))
	if w.Code != http.StatusOK {
		return fmt.Errorf("the scrape answered %d", w.Code)
	}
	return nil
}

// counterVecs makes a counter for each of the page's series that belongs to a cluster. They share their labels' text.
func counterVecs(page string) (registry *prometheus.Registry, series int, err error) {
	registry = prometheus.NewRegistry()
	vecs := map[string]*prometheus.CounterVec{}
	for line := range strings.Lines(page) {
		name, rest, _ := strings.Cut(line, "{")
		labels, number, _ := strings.Cut(rest, `"} `)
		if !strings.Contains(labels, "envoy_cluster_name=") {
			continue
		}
		var keys, values []string
		for label := range strings.SplitSeq(labels, `",`) {
			key, value, _ := strings.Cut(label, `="`)
			keys, values = append(keys, key), append(values, value)
		}
		if vecs[name] == nil {
			vecs[name] = prometheus.NewCounterVec(prometheus.CounterOpts{Name: name}, keys)
			if err := registry.Register(vecs[name]); err != nil {
				return nil, 0, err
			}
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil {
			return nil, 0, err
		}
		vecs[name].WithLabelValues(values...).Add(value)
		series++
	}
	return registry, series, nil
}
