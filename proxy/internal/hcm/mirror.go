package hcm

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// mirrors owns the mirrored requests under way. They outlive their originals, but not the filter.
type mirrors struct {
	ctx     context.Context
	running sync.WaitGroup
}

func (m *mirrors) open(fc *lds.FilterContext) {
	ctx, cancel := context.WithCancel(context.Background())
	m.ctx = ctx
	fc.OnClose(func() {
		cancel()
		m.running.Wait()
	})
}

// prepareMirrors copies the request's head for each mirror that wants it. It returns the function that sends the
// copies once the body is there, or nil if there are none.
func (f *forwarding) prepareMirrors() func(body []byte) {
	if len(f.Mirrors) == 0 || f.upgrade != "" {
		return nil
	}
	head, requests := &f.info.Request, map[*http.Request]*upstream.Cluster{}
	for i := range f.Mirrors {
		if mirror := &f.Mirrors[i]; mirror.Chance.Hit() {
			target := urlpath.ForTransport(head.Path)
			req := &http.Request{Method: head.Method, URL: &target, Host: mirror.Host(head.Host), Header: head.Header.Clone(), ProtoMajor: 2}
			if f.http1 {
				req.ProtoMajor, req.ProtoMinor = 1, 1
			}
			requests[req] = mirror.Cluster(head)
		}
	}
	if len(requests) == 0 {
		return nil
	}
	m, hint, timeout := &f.m.mirrors, f.hint, cmp.Or(f.timeout, route.DefaultTimeout)
	hint.Subset = nil // it describes the other cluster's hosts
	return func(body []byte) {
		for req, cluster := range requests {
			setBody(req, body)
			m.running.Go(func() { m.send(cluster, req, hint, timeout) })
		}
	}
}

// send discards the outcome, which the cluster's statistics have.
func (m *mirrors) send(cluster *upstream.Cluster, req *http.Request, hint upstream.Hint, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(upstream.WithHint(m.ctx, hint), timeout)
	defer cancel()
	if resp, err := cluster.RoundTrip(req.WithContext(ctx)); err == nil {
		if resp.StatusCode != http.StatusSwitchingProtocols { // that body would not heed the timeout
			_, _ = io.Copy(io.Discard, resp.Body)
		}
		resp.Body.Close()
	}
}
