package istio

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	statspb "istio.io/api/envoy/extensions/stats"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/share"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/stats"
)

var statsFields = &config.Fields{Rules: []config.Rule{
	{Message: "stats.PluginConfig", Works: "disable_host_header_fallback metrics reporter",
		Partly:  map[string]string{"tcp_reporting_duration": "bytes are counted as they pass"},
		Ignored: "debug max_peer_cache_size stat_prefix field_separator value_separator definitions rotation_interval graceful_deletion_interval"},
	{Message: "stats.MetricConfig", Works: "name dimensions tags_to_remove drop", Ignored: "match"},
}}

// reporters lets a reporter, and so its limit, span listeners and their updates.
type reporters struct {
	share.Registry[reporterKey, *reporter]
}

type reporterKey struct {
	server  *stats.Registry
	config  string
	inbound bool
}

func statsDefinitions() []filter.Definition {
	all, urls := new(reporters), filter.TypeURLs(new(statspb.PluginConfig))
	return []filter.Definition{
		{TypeURLs: urls, Fields: statsFields, KeepsNothing: true, Build: all.buildHTTP},
		{TypeURLs: urls, Fields: statsFields, Network: all.buildNetwork},
	}
}

// acquire returns nil if it rejects the configuration.
func (all *reporters) acquire(fc *lds.FilterContext, typed *anypb.Any) *reporter {
	r, cfg := fc.Report, new(statspb.PluginConfig)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(cfg)
	r.Fail("", err)
	changes, node := newOverrides(cfg, expr.NewEnv(fc), r), fc.Node().GetMetadata()
	found, release := all.Acquire(reporterKey{r.Stats(), string(wire), fc.Inbound}, func() (*reporter, func()) {
		scope := r.Stats().NewScope()
		made := &reporter{
			overrides: changes, hostFallback: !cfg.GetDisableHostHeaderFallback(), self: newPeer(node, nil).workload.Value(),
			registry: r.Stats(), scope: scope, overflows: scope.Counter("istiocustom.istio_label_overflows_total"), sets: map[traits]*series{},
		}
		if cfg.GetReporter() == statspb.Reporter_SERVER_GATEWAY {
			made.role = waypoint
		} else if fc.Inbound {
			made.role = server
		}
		made.declareBuild(node.GetFields()["ISTIO_VERSION"].GetStringValue())
		return made, made.close
	})
	fc.OnClose(release)
	return found
}

type httpStats struct {
	*reporter
	call filter.Slot[*call]
}

// call is the two directions of a gRPC call.
type call struct{ request, response messageCounter }

func (all *reporters) buildHTTP(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	h := &httpStats{reporter: all.acquire(ctx.FilterContext, typed)}
	if h.reporter == nil {
		return nil
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: h.request, Response: h.response, End: h.end, Explain: func(*filter.Exchange) filter.Verdict {
		return filter.Verdict{Text: "only measures the request"}
	}}}
}

func (h *httpStats) request(x *filter.Exchange) *filter.Reply {
	if x.Head().IsGRPC() {
		c := new(call)
		x.Request.Body = c.request.wrap(x.Request.Body)
		h.call.Set(x, c)
	}
	return nil
}

func (h *httpStats) response(x *filter.Exchange, resp *http.Response) {
	if c := h.call.Get(x); c != nil && resp.StatusCode == http.StatusOK {
		resp.Body = c.response.wrap(resp.Body)
	}
}

func (h *httpStats) end(x *filter.Exchange) {
	t, c := h.observe(&x.Info, x.HostConn), h.call.Get(x)
	t.protocol, t.status = "http", x.Status
	if c != nil || x.Head().IsGRPC() { // an earlier filter may have answered
		t.protocol = "grpc"
		if code, ok := x.GRPCStatus(); ok && code <= codes.Unauthenticated {
			t.grpcStatus = int(code)
		} else if ok {
			t.grpcStatus = int(codes.Unknown)
		}
	}
	s := h.series(t, x.Start.Add(x.Duration))
	s.counters[requests].Add(1)
	s.histograms[duration].Record(uint64(x.Duration.Milliseconds()))
	s.histograms[requestBytes].Record(uint64(x.RequestHeadSize() + x.Received))
	s.histograms[responseBytes].Record(uint64(x.ResponseHeadSize() + x.Sent))
	if c != nil {
		s.counters[requestMessages].Add(c.request.messages.Load())
		s.counters[responseMessages].Add(c.response.messages.Load())
	}
}

func (all *reporters) buildNetwork(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	r, next := all.acquire(fc, typed), fc.Next()
	fc.Explain(func(d *lds.DryRun, name string) { d.Note("network filter", name, "only measures the connection") })
	if r == nil {
		return next, nil
	}
	return func(ctx context.Context, conn *lds.Conn) {
		var s *series
		open := func(info *stream.Info, host io.Closer) {
			t := r.observe(info, host)
			t.protocol = "tcp"
			s = r.series(t, time.Now())
			s.connections.Add(1)
			s.counters[opened].Add(1)
			conn.Conn = &meteredConn{conn.Conn, s.counters[receivedBytes], s.counters[sentBytes]}
		}
		next(stream.WithObserver(ctx, open), conn)
		if s == nil { // it never came to a proxy
			open(stream.NewInfo(conn), nil)
		}
		s.counters[closed].Add(1)
		s.use(time.Now())
		s.connections.Add(-1)
	}, nil
}

// meteredConn counts bytes as they pass, so that a connection which lasts for days shows its traffic.
type meteredConn struct {
	net.Conn
	received, sent *atomic.Uint64
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(uint64(n))
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sent.Add(uint64(n))
	return n, err
}

func (c *meteredConn) NetConn() net.Conn { return c.Conn }

func (c *meteredConn) CloseWrite() error { return tcp.CloseWrite(c.Conn) }
