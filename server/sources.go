package server

import (
	"context"
	"fmt"
	"net"
	"net/http"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/upstream"
)

// resolveSet checks the source of all clusters or all listeners, whose fields start with the prefix. It returns nil for none.
func (s *Server) resolveSet(typ *xdstype.Type, prefix, locator string, cs *corev3.ConfigSource, r config.Report) *source.Ref {
	r = r.At("dynamic_resources")
	switch {
	case locator != "":
		return new(s.env.Sources.ResolveCollection(typ, prefix+"_resources_locator", locator, prefix+"_config", cs, r))
	case cs != nil:
		return new(s.env.Sources.Resolve(cs, r.At(prefix+"_config")))
	}
	return nil
}

// dialCluster connects a gRPC client through a static cluster, once that is warm.
func (s *Server) dialCluster(ctx context.Context, name string) (net.Conn, error) {
	c := s.upstream.Cluster(name)
	for range c.Watch(ctx) {
		if c.Exists() {
			return c.Dial(upstream.WithHint(ctx, upstream.Hint{ALPN: []string{"h2"}}))
		}
	}
	return nil, fmt.Errorf("cluster %q is not warm yet: %w", name, context.Cause(ctx))
}

// roundTripCluster polls a REST source through a static cluster.
func (s *Server) roundTripCluster(name string, req *http.Request) (*http.Response, error) {
	return s.upstream.Cluster(name).RoundTrip(req)
}
