// Package lrs reports the load on clusters to a control plane, over Envoy's load reporting service.
package lrs

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/tcp"
)

const (
	sendAllFeature  = "envoy.lrs.supports_send_all_clusters"
	defaultInterval = 10 * time.Second
	minInterval     = 10 * time.Millisecond
	firstRetry      = 500 * time.Millisecond
	lastRetry       = 30 * time.Second
)

// Run keeps one stream open and reports on it, until ctx ends. Do not call it on the loop.
func Run(ctx context.Context, conn grpc.ClientConnInterface, node *corev3.Node, source Source, log *slog.Logger) {
	node = proto.CloneOf(node)
	if node == nil {
		node = new(corev3.Node)
	}
	if !slices.Contains(node.GetClientFeatures(), sendAllFeature) {
		node.ClientFeatures = append(node.ClientFeatures, sendAllFeature)
	}
	r := reporter{conn: conn, node: node, ledger: ledger{source: source}}
	for failures := 1; ; failures++ {
		reported, err := r.stream(ctx)
		if ctx.Err() != nil {
			return
		}
		if reported {
			failures = 1
		}
		level := slog.LevelDebug
		if failures == 1 {
			level = slog.LevelWarn
		}
		log.Log(ctx, level, "load reporting stream ended", "error", err)
		if !backoff.Sleep(ctx, backoff.Policy{Base: firstRetry, Max: lastRetry}.Delay(failures)) {
			return
		}
	}
}

type reporter struct {
	conn   grpc.ClientConnInterface
	node   *corev3.Node
	ledger ledger // outlives a stream, so that load during a reconnect is reported late and not lost
}

// stream serves one stream until it fails, and says whether it carried a report.
func (r *reporter) stream(ctx context.Context) (reported bool, err error) {
	var receiver sync.WaitGroup
	defer receiver.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	s, err := lrsv3.NewLoadReportingServiceClient(r.conn).StreamLoadStats(ctx)
	if err != nil {
		return false, err
	}
	var socket *tcp.Receipts
	if conn, ok := r.conn.(receipted); ok {
		socket = conn.Receipts()
	}
	orders := make(chan *lrsv3.LoadStatsResponse)
	receiver.Go(func() {
		for {
			order, err := s.Recv()
			if err != nil {
				cancel(err)
				return
			}
			select {
			case orders <- order:
			case <-ctx.Done():
				return
			}
		}
	})
	// A failed Send ends the stream, and Recv then gives the reason.
	_ = s.Send(&lrsv3.LoadStatsRequest{Node: r.node})

	ticker := time.NewTicker(defaultInterval)
	ticker.Stop()
	defer ticker.Stop()
	var interval time.Duration
	for {
		select {
		case <-ctx.Done():
			return reported, context.Cause(ctx)
		case order := <-orders:
			r.ledger.follow(order, time.Now())
			// A server that repeats its order more often than the interval must still get reports.
			if next := intervalOf(order); next != interval {
				interval = next
				ticker.Reset(interval)
			}
		case <-ticker.C:
			err := r.ledger.report(time.Now(), func(load []*endpointv3.ClusterStats) error {
				request := &lrsv3.LoadStatsRequest{Node: r.node, ClusterStats: load}
				return deliver(ctx, socket, proto.Size(request), func() error { return s.Send(request) })
			})
			if errors.Is(err, errStalled) {
				return reported, err
			}
			reported = reported || err == nil
		}
	}
}

func intervalOf(order *lrsv3.LoadStatsResponse) time.Duration {
	if d := order.GetLoadReportingInterval().AsDuration(); d > 0 {
		return max(d, minInterval)
	}
	return defaultInterval
}
