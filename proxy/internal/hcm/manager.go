package hcm

import (
	"context"
	"sync/atomic"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/local"
	"github.com/hearth/hearth/proxy/internal/router"
)

// manager is one configured filter.
type manager struct {
	fc       *lds.FilterContext
	router   *router.Router
	stats    counters
	protocol protocol
	timeouts timeouts
	pipes    atomic.Int32 // splices under way
}

// New builds the filter. It returns nil if it rejects the configuration.
func New(fc *lds.FilterContext, typed *anypb.Any, opts router.Options) lds.Filter {
	r, cfg := fc.Report, new(hcmv3.HttpConnectionManager)
	if !router.Unpack(r, typed, cfg) {
		return nil
	}
	m := &manager{
		fc:       fc,
		router:   router.New(fc, cfg, opts),
		stats:    newCounters(fc, cfg.GetStatPrefix()),
		protocol: newProtocol(r, cfg),
	}
	m.timeouts = newTimeouts(r, cfg, m.router)
	m.protocol.http2.FlushTimeout = m.timeouts.flush
	fc.Explain(m.router.Explain)
	return m.serve
}

func (m *manager) serve(ctx context.Context, client *lds.Conn) {
	if caller, ok := client.Conn.(*inproc.Conn); ok {
		local.Serve(ctx, m.fc.Draining(), m.router, client, caller)
		return
	}
	m.serveConn(ctx, client)
}
