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
	"google.golang.org/grpc"

	"github.com/hearth/hearth/cds"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server/internal/admin"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/xds"
)

// holder lets a server embed its parts without exporting a field.
type holder = parts.Holder

// Server is one running configuration. It is safe for concurrent use.
type Server struct {
	// Fixed by New.
	holder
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

// Logger returns the server's own logger, which never waits for the handler of [Options.Logger].
func (s *Server) Logger() *slog.Logger { return s.opts.Logger }

// Cluster returns a handle that follows the name through updates and removal. The cluster need not exist yet.
func (s *Server) Cluster(name string) *upstream.Cluster { return s.upstream.Cluster(name) }

// Clusters lists the names of the warm clusters, in order.
func (s *Server) Clusters() (names []string) {
	s.loop.Do(func() { names = s.clusters.Names() })
	return names
}

// ListenerAddrs returns the addresses on which a listener accepts, with the ports that the system has chosen. There are none
// before the server is ready, nor for a listener that is warming, binds nothing or does not exist.
func (s *Server) ListenerAddrs(name string) (addrs []net.Addr) {
	s.loop.Do(func() { addrs = s.listeners.Addrs(name) })
	return addrs
}

// ReopenLogs opens the files of access logs and event logs again by their names, as is needed after they were rotated. A
// file that cannot be opened goes on as it was, and the error names it.
func (s *Server) ReopenLogs() error {
	return errors.Join(s.listeners.ReopenLogs(), s.eventLogs.Reopen())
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
	return admin.NewHandler(backend{s}, admin.Options{
		LogLevel: s.opts.LogLevel, Quit: s.opts.Quit, CSDS: s.services.status, Profiles: s.services.linked.Profiles,
	})
}

// AdminAddr is the address on which the admin interface listens. It is nil until Start has opened it, and if the
// bootstrap has none.
func (s *Server) AdminAddr() net.Addr { return s.admin.Addr() }
