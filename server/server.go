// Package server turns an Envoy bootstrap into a running system: warmed clusters, listeners and an admin interface, kept
// current by any xDS control plane.
//
// Load a [Bootstrap], make a [Server] with [New], and call [Server.Start]. Then use [Server.Cluster] to reach upstream
// hosts, [Options.Filters] to serve listeners, and [Server.XDS] to watch resources of other types. A process may run
// any number of servers.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/cds"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server/internal/admin"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/xds"
)

// Server is one running configuration. It is safe for concurrent use.
type Server struct {
	// Fixed by New.
	config               *bootstrapv3.Bootstrap
	node                 *corev3.Node
	opts                 Options
	loop                 *loop.Loop
	env                  *warm.Env
	upstream             *upstream.Manager
	secrets              *sds.Manager
	clusters             *cds.Manager
	listeners            *lds.Manager
	admin                *admin.Server
	layers               *layers.Stack
	statsView            *stats.View
	eventLogs            *logfile.Set
	services             services
	cdsSource, ldsSource *source.Ref              // nil for none
	loadReports          grpc.ClientConnInterface // nil for none

	started, closing atomic.Bool
	running          chan struct{} // closed when the first Start has set things going, or failed to
	settled          chan struct{} // closed when start-up has ended, with startErr
	closed           chan struct{} // closed when Close has finished
	settle           sync.Once
	startErr         error
	startedAt        atomic.Pointer[time.Time]
	stopReports      context.CancelFunc // set before running is closed; may be nil

	unhealthy, draining atomic.Bool // by /healthcheck/fail, and by Shutdown or Close
}

// Start opens the admin address, binds the static listeners, connects to the control plane, and returns when the server
// is ready: its clusters are warm and its listeners accept.
//
// If ctx ends first, Start returns a [*NotReadyError], while start-up goes on. Start may be called again to wait longer.
// Once Shutdown or Close has been called it returns [ErrClosed]. After any other error the server is of no use, and is to
// be closed.
func (s *Server) Start(ctx context.Context) error {
	if !s.started.Swap(true) {
		if err := s.launch(); err != nil {
			s.finish(err)
		}
		close(s.running)
	}
	select {
	case <-s.settled:
	case <-ctx.Done():
	}
	select {
	case <-s.settled:
		if s.draining.Load() {
			return ErrClosed
		}
		return s.startErr
	default:
		return &NotReadyError{Err: context.Cause(ctx), Pending: s.Status().Pending}
	}
}

func (s *Server) launch() error {
	s.startedAt.Store(new(time.Now()))
	if err := s.admin.Listen(s.AdminHandler(), s.opts.Bind, s.opts.AdminAddressPath, s.opts.Logger); err != nil {
		return err
	}
	if s.startsDrained() {
		backend{s}.SetHealthy(false)
	}
	s.loop.Go(s.layers.Watch)
	err := ErrClosed
	s.loop.Do(func() {
		err = errors.Join(s.clusters.Start(s.cdsSource), s.listeners.Start(s.ldsSource))
		if err == nil {
			s.services.start(s.env)
			s.env.Start(s.opts.StartTimeout, s.warmed)
		}
	})
	if err != nil {
		return err
	}
	s.env.Sources.Start()
	if s.loadReports != nil {
		ctx, cancel := context.WithCancel(context.Background())
		s.stopReports = cancel
		s.loop.Go(func(context.Context) { s.upstream.ReportLoad(ctx, s.loadReports, s.node, s.opts.Logger) })
	}
	return nil
}

// warmed runs on the loop when the last phase of start-up has ended.
func (s *Server) warmed(err error) {
	if err == nil && s.draining.Load() {
		err = ErrClosed
	}
	if err == nil {
		err = s.listeners.Accept()
	}
	if err == nil {
		s.opts.Logger.Info("ready", "after", time.Since(*s.startedAt.Load()).Round(time.Millisecond))
	}
	s.finish(err)
}

func (s *Server) finish(err error) {
	s.settle.Do(func() {
		s.startErr = err
		close(s.settled)
	})
}

// live reports whether start-up has succeeded.
func (s *Server) live() bool {
	select {
	case <-s.settled:
		return s.startErr == nil
	default:
		return false
	}
}

// Shutdown stops accepting, asks clients to leave, waits until no connection and no request to a cluster is left, and closes
// the server. Those that outlast [Options.DrainTime] are cut. So are all that remain when ctx ends, and Shutdown then
// returns its error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.draining.Store(true)
	s.admin.StopAccepting()
	defer s.Close()
	draining, cancel := context.WithTimeout(ctx, s.opts.DrainTime)
	defer cancel()
	if err := s.listeners.Shutdown(ctx); err != nil {
		return err
	}
	if s.upstream.AwaitRequests(draining) != nil {
		return ctx.Err()
	}
	return nil
}

// Close stops the server at once and cuts every connection. It returns when all of the server's goroutines have ended,
// so a filter or a watch callback must not call it. Calling it again only waits. A log handler that has
// stalled is waited for a second at most.
func (s *Server) Close() {
	if s.closing.Swap(true) {
		<-s.closed
		return
	}
	defer close(s.closed)
	s.draining.Store(true)
	s.finish(ErrClosed)
	if s.started.Swap(true) {
		<-s.running
	}
	if s.stopReports != nil {
		s.stopReports()
	}
	s.env.Sources.Close() // first, so that the cache keeps all that is subscribed to
	s.listeners.Close()
	s.loop.Do(func() {
		s.services.close()
		s.clusters.Close()
		s.env.Close()
		s.upstream.Close()
	})
	s.loop.Close()
	s.eventLogs.Close()
	s.admin.Close()
	s.opts.logs.Flush()
}

// Logger returns the server's own logger, which never waits for the handler of [Options.Logger].
func (s *Server) Logger() *slog.Logger { return s.opts.Logger }

// Cluster returns a handle that follows the name through updates and removal. The cluster need not exist yet.
func (s *Server) Cluster(name string) *upstream.Cluster { return s.upstream.Cluster(name) }

// Clusters lists the names of the warm clusters, in order.
func (s *Server) Clusters() (names []string) {
	s.loop.Do(func() { names = s.clusters.Names() })
	return names
}

// XDS returns the client of the server's ADS stream, or nil if the bootstrap has no ads_config. A watch on it that sets
// [xds.WatchOptions.HoldReady] before Start delays readiness until it is synced. The server closes the client.
func (s *Server) XDS() *xds.Client { return s.env.Sources.ADS() }

// Status says how far start-up has come, and what is warming.
type Status struct {
	Ready    bool // start-up has ended, and the server is neither draining nor failing its health check
	Phase    initmgr.Phase
	Pending  []initmgr.Status // all that is warming, also after start-up
	TimedOut []initmgr.Status // what start-up went on without
}

// Status says how far start-up has come, and what is warming.
func (s *Server) Status() Status {
	b := backend{s}
	p := b.Progress()
	return Status{Ready: b.State() == admin.Live, Phase: s.env.Phase(), Pending: p.Pending, TimedOut: p.TimedOut}
}

// AdminHandler returns the admin interface, to serve on a mux of one's own. It has no authentication.
func (s *Server) AdminHandler() http.Handler {
	return admin.NewHandler(backend{s}, admin.Options{LogLevel: s.opts.LogLevel, Quit: s.opts.Quit})
}

// AdminAddr is the address on which the admin interface listens. It is nil until Start has opened it, and if the
// bootstrap has none.
func (s *Server) AdminAddr() net.Addr { return s.admin.Addr() }

// Collector returns the server's statistics, under Envoy's names, for a Prometheus registry. Two servers in one registry
// need a label to tell them apart: see [prometheus.WrapRegistererWith].
func (s *Server) Collector() prometheus.Collector {
	return stats.NewCollector(func() []stats.Table {
		tables, _ := stats.Labelled(backend{s}.Stats(), stats.Query{View: s.statsView})
		return tables
	})
}
