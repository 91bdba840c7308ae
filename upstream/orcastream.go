package upstream

import (
	"cmp"
	"context"
	"net"
	"time"

	orcaservicev3 "github.com/cncf/xds/go/xds/service/orca/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/orca"
)

// loadStream is one host's out-of-band ORCA reports.
type loadStream struct {
	to     assignment.Address
	socket *tlsconf.Upstream
	cancel context.CancelFunc
}

// syncLoadStreams gives a stream to each host, from the version's first pick on. Call it on the loop, for a serving version.
func (b *balanced) syncLoadStreams() {
	if b.policy.LoadStream == nil || !b.picked.Load() {
		return
	}
	next := map[*Host]loadStream{}
	for _, m := range b.members() {
		s, running := b.loadStreams[m.Host]
		if to, socket := m.Endpoint.Address, b.loadSocket(m.Host.route()); running && s.to == to && s.socket == socket {
			delete(b.loadStreams, m.Host)
		} else {
			ctx, cancel := context.WithCancel(b.manager.ctx)
			s = loadStream{to, socket, cancel}
			b.manager.loop.Go(func(context.Context) { b.followLoad(ctx, m.Host) })
		}
		next[m.Host] = s
	}
	b.stopLoadStreams()
	b.loadStreams = next
}

func (v *Version) loadSocket(r route) *tlsconf.Upstream {
	if s := v.policy.LoadStream; s != nil && !s.SocketMatch.IsZero() {
		return v.connector.socketFor(s.SocketMatch, assignment.Metadata{})
	}
	return r.socket()
}

func (b *balanced) stopLoadStreams() {
	for _, s := range b.loadStreams {
		s.cancel()
	}
	b.loadStreams = nil
}

// followLoad keeps a stream open until ctx ends, unless the host turns out not to have the service.
func (v *Version) followLoad(ctx context.Context, h *Host) {
	for failures := 1; ; failures++ {
		received, err := v.streamLoad(ctx, h)
		if ctx.Err() != nil {
			return
		}
		if received {
			failures = 1
		} else if !v.badLoadLogged.Swap(true) {
			v.manager.options.Logger.Warn("a host gives no out-of-band load reports", "cluster", v.name, "host", h.Addr().String(), "error", err)
		}
		if status.Code(err) == codes.Unimplemented || !backoff.Sleep(ctx, backoff.Policy{Base: time.Second, Max: 2 * time.Minute}.Delay(failures)) {
			return
		}
	}
}

// streamLoad serves one stream on a connection of its own, which counts against no circuit breaker.
func (v *Version) streamLoad(ctx context.Context, h *Host) (received bool, err error) {
	settings, r := v.policy.LoadStream, h.route()
	to, authority := r.endpoint.Address, "localhost"
	if !to.IsUnix() {
		to = to.WithPort(cmp.Or(settings.Port, to.Port()))
		authority = to.String()
	}
	conn, err := grpc.NewClient("passthrough:///host",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return r.connect(ctx, to, r.version.loadSocket(r), tlsconf.Peer{ALPN: []string{"h2"}})
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the dialer has done the cluster's TLS
		grpc.WithAuthority(cmp.Or(settings.Authority, r.endpoint.Hostname(), authority)), grpc.WithNoProxy())
	if err != nil {
		return false, err
	}
	defer conn.Close()
	request := &orcaservicev3.OrcaLoadReportRequest{ReportInterval: durationpb.New(settings.Period)}
	stream, err := orcaservicev3.NewOpenRcaServiceClient(conn).StreamCoreMetrics(ctx, request, grpc.MaxCallRecvMsgSize(orca.MaxSize))
	if err != nil {
		return false, err
	}
	for {
		report, err := stream.Recv()
		if err != nil {
			return received, err
		}
		received = true
		// A policy that blocks must not hold up the server's Close. The watchdog reports it.
		_, _ = guard.Until(ctx, func() (struct{}, error) { v.observeLoad(h, report); return struct{}{}, nil })
	}
}
