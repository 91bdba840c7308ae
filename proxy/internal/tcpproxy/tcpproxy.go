// Package tcpproxy is Envoy's tcp_proxy filter.
package tcpproxy

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/relay"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/upstream"
)

type target struct {
	cluster *upstream.Cluster
	subset  *upstream.Subset
}

type proxy struct {
	targets           setting.Weighted[target]
	hashByIP          bool
	attempts          int
	backoff           setting.Backoff
	idle, maxDuration time.Duration // 0 is no limit
	logs              accesslog.Logs

	total, noRoute, idleTimeouts, durationTimeouts, received, sent *atomic.Uint64
}

// New builds the filter. It returns nil if it rejects the configuration.
func New(fc *lds.FilterContext, typed *anypb.Any, files *accesslog.Files) lds.Filter {
	r, config := fc.Report, new(tcpv3.TcpProxy)
	if !r.Unpack(typed, config) {
		return nil
	}
	counter := func(name string) *atomic.Uint64 { return fc.Counter("tcp", config.GetStatPrefix(), name) }
	backoff := config.GetBackoffOptions()
	p := &proxy{
		hashByIP:    len(config.GetHashPolicy()) > 0, // the support table lets only source_ip through
		attempts:    setting.Count(config.GetMaxConnectAttempts(), 1),
		backoff:     setting.NewBackoff(r.At("backoff_options"), backoff.GetBaseInterval(), backoff.GetMaxInterval(), 0),
		idle:        setting.Duration(r, "idle_timeout", config.GetIdleTimeout(), time.Hour),
		maxDuration: setting.Duration(r, "max_downstream_connection_duration", config.GetMaxDownstreamConnectionDuration(), 0),
		logs:        accesslog.New(fc, files, config.GetAccessLog()),

		total: counter("downstream_cx_total"), noRoute: counter("downstream_cx_no_route"),
		idleTimeouts: counter("idle_timeout"), durationTimeouts: counter("max_downstream_connection_duration"),
		received: counter("downstream_cx_rx_bytes_total"), sent: counter("downstream_cx_tx_bytes_total"),
	}
	if config.GetWeightedClusters() == nil {
		p.targets.Add(1, target{fc.Cluster(config.GetCluster()), setting.Subset(config.GetMetadataMatch())})
	}
	for _, c := range config.GetWeightedClusters().GetClusters() {
		p.targets.Add(c.GetWeight(), target{fc.Cluster(c.GetName()), setting.Subset(config.GetMetadataMatch(), c.GetMetadataMatch())})
	}
	return p.serve
}

var errMaxDuration = errors.New("the connection reached its maximum duration")

func (p *proxy) serve(ctx context.Context, client *lds.Conn) {
	p.total.Add(1)
	info := &stream.Info{Peer: stream.NewPeer(client), Start: time.Now()}
	info.Client = info.Peer.Remote
	if p.maxDuration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.maxDuration, errMaxDuration)
		defer cancel()
	}
	if server := p.connect(ctx, info); server != nil {
		defer server.Close()
		result := relay.Run(ctx, client.Conn, server, p.idle)
		info.Received, info.Sent = result.Received, result.Sent
		p.received.Add(uint64(result.Received))
		p.sent.Add(uint64(result.Sent))
		if result.Idle {
			p.idleTimeouts.Add(1)
		}
	}
	if errors.Is(context.Cause(ctx), errMaxDuration) {
		p.durationTimeouts.Add(1)
		info.Flag(stream.DurationTimeout)
	}
	info.Duration = time.Since(info.Start)
	p.logs.Write(info)
}

// connect returns nil if it fails, and leaves the reason in info.
func (p *proxy) connect(ctx context.Context, info *stream.Info) net.Conn {
	to := p.targets.At(rand.Uint64())
	info.Cluster = to.cluster.Name()
	hint := info.Peer.Hint()
	hint.Subset = to.subset
	if p.hashByIP && info.Peer.RemoteIP != "" {
		hint.Hash, hint.HasHash = xxhash.Sum64String(info.Peer.RemoteIP), true
	}
	for {
		pick, err := to.cluster.Pick(hint)
		if err == nil {
			info.Attempts++
			info.Host = pick.Host()
			var server net.Conn
			if server, err = pick.Dial(ctx, hint); err == nil {
				return server
			}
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
		if !setting.Sleep(ctx, p.backoff.Delay(info.Attempts)) {
			return nil
		}
	}
}
