package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"

	"github.com/hearth/hearth/server"
)

// group is a set of rows that are measured together. What it gets from the suite is stopped when it ends: control planes,
// backends, proxies and running servers. It stops them itself only if it must do so sooner.
type group struct {
	name    string
	measure func(*suite, context.Context) error
}

// onLinux marks a group that measures other processes.
func onLinux(measure func(*suite, context.Context) error) func(*suite, context.Context) error {
	return func(s *suite, ctx context.Context) error {
		if runtime.GOOS != "linux" {
			return fmt.Errorf("measuring another process needs Linux: %w", errors.ErrUnsupported)
		}
		return measure(s, ctx)
	}
}

func (s *suite) measure(ctx context.Context, v visit) error {
	defer s.tearDown()
	if v.again {
		defer s.results.Pool(len(s.results.Rows))
	}
	return v.measure(s, ctx)
}

// atEnd has stop called when the group ends.
func (s *suite) atEnd(stop func()) { s.stops = append(s.stops, stop) }

func (s *suite) tearDown() {
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
	s.stops = nil
}

// helper starts this program in another role, such as a backend's.
func (s *suite) helper(ctx context.Context, role, arg string) (*child, error) {
	c, err := startHelper(ctx, role, arg)
	if err == nil {
		s.atEnd(c.stop)
	}
	return c, err
}

// running returns a server that is ready, and can reach one address.
func (s *suite) running(ctx context.Context, bootstrap, reachable string) (*server.Server, error) {
	srv, err := s.newServer(bootstrap, reachable)
	if err != nil {
		return nil, err
	}
	s.atEnd(srv.Close)
	return srv, s.start(ctx, srv)
}

// client returns a transport whose connections last as long as the group.
func (s *suite) client(transport *http.Transport) *http.Transport {
	s.atEnd(transport.CloseIdleConnections)
	return transport
}
