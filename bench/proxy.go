package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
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
	few := *s
	few.requests = max(s.requests/bulkShare, turns)
	var steps []func() error
	for _, c := range contenders {
		p, err := s.launch(ctx, alone(c.start))
		if err != nil {
			return err
		}
		steps = append(steps, s.requestStep(ctx, transport, p.address, p.spent, &c.samples[0]),
			few.requestStep(ctx, toPath{transport, bulkPath}, p.address, p.spent, &c.samples[1]))
	}
	if err := s.repeatRequests(ctx, steps...); err != nil {
		return err
	}
	for i, row := range []report.Row{
		{Name: "Proxy", Work: "An HTTP/1.1 request through the proxy: CPU", Target: new(1.3)},
		{Name: "ProxyBulk", Work: "A response of 1 MiB through the proxy: CPU", Target: new(1.0)},
	} {
		row.Unit, row.Hearth = report.CPU, contenders[0].samples[i]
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

func (s *suite) haproxy(backend string) launcher {
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
global
  maxconn 256
listen front
  mode http
  bind %s
  timeout connect 5s
  timeout client 5m
  timeout server 15s
  http-reuse always
  http-request set-header x-request-id %%[uuid()]
  http-request set-header x-forwarded-proto http
  server backend %s
`, address, backend)
	}, "haproxy", "-db", "-q", "-f")
}

func (s *suite) nginx(backend string) launcher {
	var temporary string
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += fmt.Sprintf("%s_temp_path %q; ", kind, filepath.Join(s.scratch, "nginx-"+kind))
	}
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
daemon off; master_process off; pid %q; error_log stderr; events {}
http {
  access_log off; keepalive_requests 100000000; %s
  upstream backend { server %s; keepalive 64; keepalive_requests 100000000; }
  server {
    listen %s;
    location / {
      proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_max_temp_file_size 0;
      proxy_set_header x-request-id $request_id; proxy_set_header x-forwarded-proto http;
    }
  }
}
`, filepath.Join(s.scratch, "nginx.pid"), temporary, backend, address)
	}, "nginx", "-e", "stderr", "-c")
}
