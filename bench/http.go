package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/bench/internal/report"
)

// callers is how many requests are in flight, each on an HTTP/1.1 connection that is kept alive.
const callers = 16

func serveHTTP(l net.Listener, handler http.Handler) error {
	go http.Serve(l, handler) //nolint:errcheck // it ends with the process, and serves only the harness
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func backend() http.Handler {
	small, bulk := []byte(strings.Repeat("x", 1024)), make([]byte, bulkBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := small
		if r.URL.Path == bulkPath {
			body = bulk
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(body)
	})
}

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

// turns is how many parts a sample of requests has. A shared machine's speed drifts within the time of a whole one.
const turns = 10

// repeatRequests makes every sample of the steps that come from requestStep.
func (s *suite) repeatRequests(ctx context.Context, steps ...func() error) error {
	return s.repeat(ctx, report.Grouped(s.requests/turns)+" requests", s.count*turns, steps...)
}

// requestStep returns a step that makes one part of a sample of the CPU of a request, after a warm-up.
func (s *suite) requestStep(ctx context.Context, transport http.RoundTripper, address string, measure func(func() error) (cost, error), samples *[]float64) func() error {
	requests, made := max(s.requests/turns, 1), 0
	return func() error {
		if err := drive(ctx, transport, address, requests/10); err != nil {
			return err
		}
		made++
		if made%turns == 1 {
			*samples = append(*samples, 0)
		}
		c, err := measure(func() error { return drive(ctx, transport, address, requests) })
		(*samples)[len(*samples)-1] += c.cpu / float64(requests*turns)
		return err
	}
}
