// Package tcpproxy is Envoy's tcp_proxy filter.
package tcpproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/relay"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

type target struct {
	cluster *upstream.Cluster
	subset  setting.Subset
}

// Acceptor takes the place of a cluster. It returns the proxy's end of a connection for a client.
type Acceptor = func(ctx context.Context, client *lds.Conn) (net.Conn, error)

type proxy struct {
	acceptors         map[string]Acceptor // by the cluster's name
	targets           setting.Weighted[target]
	cluster           func(name string) *upstream.Cluster
	tunnel            *tunnel                           // may be nil
	hashKey           func(*stream.Info) (string, bool) // may be nil
	fetch             lds.ClusterFetcher                // may be nil
	attempts          int
	backoff           backoff.Policy
	idle, maxDuration time.Duration // 0 is no limit
	jitter            float64       // the share by which maxDuration may be longer
	logs              accesslog.Logs

	total, noRoute, idleTimeouts, durationTimeouts, received, sent *atomic.Uint64
}

// New builds the filter. It returns nil if it rejects the configuration.
func New(fc *lds.FilterContext, typed *anypb.Any, extensions *telemetry.Extensions, acceptors map[string]Acceptor) lds.Filter {
	r, cfg := fc.Report, new(tcpv3.TcpProxy)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	counter := func(name string) *atomic.Uint64 { return fc.Counter("tcp", cfg.GetStatPrefix(), name) }
	intervals := cfg.GetBackoffOptions()
	p := &proxy{
		acceptors:   acceptors,
		cluster:     fc.Cluster,
		jitter:      cfg.GetMaxDownstreamConnectionDurationJitterPercentage().GetValue() / 100,
		attempts:    config.Count(cfg.GetMaxConnectAttempts(), 1),
		backoff:     setting.NewBackoff(r.At("backoff_options"), intervals.GetBaseInterval(), intervals.GetMaxInterval(), 0),
		idle:        r.Duration("idle_timeout", cfg.GetIdleTimeout(), time.Hour),
		maxDuration: r.Duration("max_downstream_connection_duration", cfg.GetMaxDownstreamConnectionDuration(), 0),
		logs:        accesslog.Builder{Context: fc, Extensions: extensions}.Logs(cfg.GetAccessLog()),

		total: counter("downstream_cx_total"), noRoute: counter("downstream_cx_no_route"),
		idleTimeouts: counter("idle_timeout"), durationTimeouts: counter("max_downstream_connection_duration"),
		received: counter("downstream_cx_rx_bytes_total"), sent: counter("downstream_cx_tx_bytes_total"),
	}
	p.tunnel = newTunnel(r.At("tunneling_config"), cfg.GetTunnelingConfig())
	for _, policy := range cfg.GetHashPolicy() { // there is at most one
		p.hashKey = func(info *stream.Info) (string, bool) { return info.Peer.RemoteIP, info.Peer.RemoteIP != "" }
		if key := policy.GetFilterState().GetKey(); key != "" {
			p.hashKey = func(info *stream.Info) (string, bool) { return info.Hashable(key) }
		}
	}
	if onDemand := cfg.GetOnDemand(); onDemand.GetOdcdsConfig() != nil {
		p.fetch = fc.OnDemandClusters(r.At("on_demand"), "odcds_config", onDemand.GetOdcdsConfig(), onDemand.GetTimeout())
	}
	if cfg.GetWeightedClusters() == nil {
		p.targets.Add(1, target{fc.Cluster(cfg.GetCluster()), setting.NewSubset(cfg.GetMetadataMatch())})
	}
	for _, c := range cfg.GetWeightedClusters().GetClusters() {
		p.targets.Add(c.GetWeight(), target{fc.Cluster(c.GetName()), setting.NewSubset(cfg.GetMetadataMatch(), c.GetMetadataMatch())})
	}
	fc.Explain(p.explain)
	return p.serve
}

var (
	errMaxDuration = errors.New("the connection reached its maximum duration")
	errIdle        = errors.New("the connection was idle before it had a host")
)

func (p *proxy) serve(ctx context.Context, client *lds.Conn) {
	if _, own := client.Conn.(*inproc.Conn); own { // it has no bytes to carry
		return
	}
	p.total.Add(1)
	info := stream.NewInfo(client)
	client.Outcome = info
	if p.maxDuration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.maxDuration+time.Duration(rand.Float64()*p.jitter*float64(p.maxDuration)), errMaxDuration)
		defer cancel()
	}
	server := p.connect(ctx, client, info)
	stream.Observe(ctx, info, server)
	if server != nil {
		defer server.Close()
		result := relay.Run(ctx, client.Conn, server, p.idle, relay.Meters{Received: p.received, Sent: p.sent})
		info.Received, info.Sent = result.Received, result.Sent
		if result.Idle {
			p.idleTimeouts.Add(1)
		}
	}
	if errors.Is(context.Cause(ctx), errMaxDuration) {
		p.durationTimeouts.Add(1)
		info.Flag(stream.DurationTimeout)
		info.Termination = "max_connection_duration_reached"
	}
	info.Duration = time.Since(info.Start)
	p.logs.Write(info)
}

// choose sets the connection's cluster, and returns the hint for its picks.
func (p *proxy) choose(info *stream.Info) upstream.Hint {
	to := p.targets.At(rand.Uint64())
	info.Cluster = to.cluster
	if name := info.FilterState("envoy.tcp_proxy.cluster"); name != nil {
		info.Cluster = p.cluster(name.String())
	}
	hint := info.Peer.Hint()
	hint.Subset = to.subset.Criteria(info)
	if p.hashKey != nil {
		key, found := p.hashKey(info)
		hint.Hash, hint.HasHash = xxhash.Sum64String(key), found
	}
	return hint
}

// try makes one attempt.
func (p *proxy) try(ctx context.Context, hint upstream.Hint, info *stream.Info) (io.ReadWriteCloser, error) {
	hint.Attempt = uint32(info.Attempts)
	pick, err := info.Cluster.AwaitPick(ctx, hint)
	if err != nil {
		return nil, err
	}
	info.Attempts++
	info.Host, info.HostConn = pick.Host(), nil
	hint.UsedConn = &info.HostConn
	if p.tunnel.wanted(info) {
		return p.tunnel.open(ctx, pick, hint, info)
	}
	info.HostConn, err = pick.Dial(ctx, hint)
	return info.HostConn, err
}

// connect returns nil if it fails, and leaves the reason in info. Nothing moves meanwhile, so the idle timeout bounds it.
func (p *proxy) connect(ctx context.Context, client *lds.Conn, info *stream.Info) io.ReadWriteCloser {
	if p.idle == 0 {
		return p.tryUntilDone(ctx, client, info)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.idle, errIdle)
	defer cancel()
	server := p.tryUntilDone(ctx, client, info)
	if server == nil && errors.Is(context.Cause(ctx), errIdle) {
		p.idleTimeouts.Add(1)
	}
	return server
}

func (p *proxy) tryUntilDone(ctx context.Context, client *lds.Conn, info *stream.Info) io.ReadWriteCloser {
	hint := p.choose(info)
	if accept := p.acceptors[info.Cluster.Name()]; accept != nil {
		info.Attempts++
		server, err := accept(ctx, client)
		if err != nil {
			info.Failed(fmt.Errorf("%w: %w", upstream.ErrConnect, err))
			return nil
		}
		return server
	}
	if p.fetch != nil {
		info.UpstreamError = p.fetch(ctx, info.Cluster)
	}
	for {
		server, err := p.try(ctx, hint, info)
		if err == nil {
			return server
		}
		info.Failed(err)
		if errors.Is(err, upstream.ErrUnknownCluster) {
			p.noRoute.Add(1)
		}
		if !errors.Is(err, upstream.ErrConnect) {
			return nil
		}
		if info.Attempts >= p.attempts {
			info.Flag(stream.RetriesExceeded)
			return nil
		}
		if !backoff.Sleep(ctx, p.backoff.Delay(info.Attempts)) {
			return nil
		}
	}
}
