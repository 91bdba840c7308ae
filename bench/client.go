package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// callers is how many requests are in flight, each on an HTTP/1.1 connection that is kept alive.
const callers = 16

func newTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 2 * callers, DisableCompression: true, IdleConnTimeout: time.Hour}
}

func get(ctx context.Context, transport http.RoundTripper, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func drive(ctx context.Context, transport http.RoundTripper, address string, requests int) error {
	var g errgroup.Group
	var sent atomic.Int64
	url := "http://" + address + "/items/42"
	for range callers {
		g.Go(func() error {
			ctx, cancel := context.WithCancel(ctx) // so that callers share no lock
			defer cancel()
			for sent.Add(1) <= int64(requests) {
				if err := get(ctx, transport, url); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

// newHTTP2Transport carries all callers on one cleartext connection.
func newHTTP2Transport() *http.Transport {
	transport := newTransport()
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	transport.MaxConnsPerHost = 1
	return transport
}

// unaryCaller makes one gRPC call in place of each request.
type unaryCaller struct{ client healthv1.HealthClient }

func (c unaryCaller) RoundTrip(req *http.Request) (*http.Response, error) {
	if _, err := c.client.Check(req.Context(), new(healthv1.HealthCheckRequest)); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// toPath asks for one path in place of any other.
type toPath struct {
	next http.RoundTripper
	path string
}

func (t toPath) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Path = t.path
	return t.next.RoundTrip(req)
}
