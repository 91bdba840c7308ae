package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/bench/internal/report"
)

const (
	bulkPath  = "/bulk"
	bulkBytes = 1 << 20
	// bulkShare is how many small requests take about the time of one download.
	bulkShare = 50
)

// proxy measures HTTP/1.1 through each proxy, in a process of its own. The peer of a row is the cheaper of HAProxy and
// nginx, as far as they are installed.
func (s *suite) proxy(ctx context.Context) error {
	alone, err := s.coreForProxies(ctx)
	if err != nil {
		return err
	}
	b, err := s.helper(ctx, "backend", "")
	if err != nil {
		return err
	}
	type contender struct {
		name    string
		start   launcher
		samples [2][]float64 // of a small response and of a bulky one
	}
	contenders := []*contender{{name: "Hearth", start: s.hearth(frontOf(b.address).bootstrap)}}
	for _, c := range []*contender{{name: "HAProxy", start: s.haproxy(b.address)}, {name: "nginx", start: s.nginx(b.address)}} {
		if installed(strings.ToLower(c.name)) {
			contenders = append(contenders, c)
		}
	}
	transport := s.client(newTransport())
	plan, few := s.usualSampling(), s.usualSampling()
	few.requests = max(plan.requests/bulkShare, 1)
	var steps []func() error
	for _, c := range contenders {
		p, err := s.launch(ctx, alone(c.start))
		if err != nil {
			return err
		}
		steps = append(steps, plan.step(ctx, transport, p.address, p.spent, &c.samples[0]),
			few.step(ctx, toPath{transport, bulkPath}, p.address, p.spent, &c.samples[1]))
	}
	if err := s.takeTurns(ctx, plan, steps...); err != nil {
		return err
	}
	for i, row := range []report.Row{
		{Name: "Proxy", Work: "An HTTP/1.1 request through the proxy: CPU", Target: new(1.3)},
		{Name: "ProxyBulk", Work: "A response of 1 MiB through the proxy: CPU", Target: new(1.0)},
	} {
		row.Unit, row.Paired, row.Hearth = report.CPU, true, contenders[0].samples[i]
		for _, c := range contenders[1:] {
			if row.Peer == nil || report.Median(c.samples[i]) < report.Median(row.Peer.Samples) {
				row.Peer = report.Of(c.name, c.samples[i])
			}
		}
		if row.Peer == nil {
			row.Target = nil
		}
		s.results.Add(row)
	}
	return s.idleConnections(ctx, b.address)
}

// idleConnections measures how much the proxy's resident set grows with each connection that has made a request and stays.
// The proxy is warmed first, so that its heap has grown to what traffic alone needs.
func (s *suite) idleConnections(ctx context.Context, backend string) error {
	connections := min(s.requests, 4000) // the proxy gives clients only about half of its descriptors
	var samples []float64
	err := s.repeat(ctx, report.Grouped(connections)+" idle connections", min(s.count, 3), func() error {
		p, err := s.launch(ctx, s.hearth(frontOf(backend).bootstrap))
		if err != nil {
			return err
		}
		defer p.Stop()
		transport := newTransport()
		defer transport.CloseIdleConnections()
		if err := drive(ctx, transport, p.address, s.requests); err != nil {
			return err
		}
		before, err := peakMemory(p.Pid())
		if err != nil {
			return err
		}
		var g errgroup.Group
		g.SetLimit(callers)
		for range connections {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
			if err != nil {
				return err
			}
			defer conn.Close()
			g.Go(func() error { return askOnce(conn, s.timeout) })
		}
		if err := g.Wait(); err != nil {
			return err
		}
		after, err := peakMemory(p.Pid())
		samples = append(samples, (after-before)/float64(connections))
		return err
	})
	if err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "ProxyIdle", Work: "An idle kept connection to the proxy: resident memory", Unit: report.Bytes,
		Hearth: samples, Target: new(float64(16 << 10)),
	})
	return nil
}

func askOnce(conn net.Conn, timeout time.Duration) error {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the proxy answered %s", resp.Status)
	}
	return resp.Body.Close() // which reads it
}
