package upstream

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/recent"
	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/dns"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// ManagerOptions configures a [Manager]. Every field is optional.
type ManagerOptions struct {
	Logger *slog.Logger
	// Dial replaces the system's dialer. See [DialerFrom].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Resolve replaces the resolver of DNS clusters. A name without addresses is an empty answer, not an error.
	Resolve func(ctx context.Context, name string) (addrs []netip.Addr, ttl time.Duration, err error)
	// EDS is the cluster type of that name, which a package above this one has.
	EDS Discovery
	// Extensions are the program's own.
	Extensions Extensions
	// ReportsLoad keeps the load of hosts that leave, for [Manager.ReportLoad].
	ReportsLoad bool
	// Locality is the node's, and LocalCluster the cluster that it belongs to. Zone-aware routing needs both.
	Locality     *corev3.Locality
	LocalCluster string
	// OnAttempt is told of each attempt.
	OnAttempt func(Attempt)
	// Fetch, if set, precedes each pick that can wait. It returns when the cluster exists, or says why it has not come.
	Fetch func(context.Context, *Cluster) error
	// Stats takes the statistics of TLS.
	Stats *stats.Registry
	// EventLogs has the files for the events of health checks, and for those of outlier detection if OutlierLog names one.
	// Without it no event is written.
	EventLogs  *logfile.Set
	OutlierLog string

	dns     *dns.Config // nil to follow resolv.conf
	sources *sourceAddresses
}

// ReadDefaults takes the resolver's settings and the upstream_bind_config of a bootstrap, at which r stands, for the clusters that
// have none of their own.
func (o *ManagerOptions) ReadDefaults(b *bootstrapv3.Bootstrap, r config.Report) {
	o.dns = dns.Parse(b, nil, r)
	o.sources = parseBind(b.GetClusterManager().GetUpstreamBindConfig(), r.At("cluster_manager.upstream_bind_config"))
}

// Manager holds the clusters of one server. Package server makes and drives it; other programs need only [Cluster].
type Manager struct {
	loop    *loop.Loop
	options ManagerOptions
	zones   *lb.Zones
	sockets tlsconf.Builder
	pools   pool.Group
	dialled sync.Map // the open *Conn values, as keys
	tables  lb.Budget
	made    time.Time

	processors processors

	failures   logfile.Firsts[failureKind]
	rejections sync.Map // by name, the error of a latest version that was NACKed

	builtIn       Extensions
	goExtension   func(func(context.Context)) bool
	noEndpoints   *assignment.Assignment
	keepaliveLost atomic.Bool // the warning has been logged

	policies    recent.List[lb.Config]
	limits      recent.List[[routingPriorities]limits]
	labels      recent.List[[]assignment.Label]
	httpOptions recent.List[pool.Options]

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	mu      sync.RWMutex
	named   map[string]*Cluster              // the names that have a version
	absent  map[string]weak.Pointer[Cluster] // the others, for as long as somebody holds the handle
	sweepAt int                              // the size of absent at which its dead entries are dropped

	// The loop owns the rest.
	hostUpdates uint64
	lastHostID  uint64
	departures  []departure
	cutting     bool // the connections of closed clusters will be cut in this batch
}

// NewManager returns a manager without clusters, whose state belongs to l.
func NewManager(l *loop.Loop, o ManagerOptions) *Manager {
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	newZones := lb.NewZones
	if o.LocalCluster == "" {
		newZones = lb.NewLoneZones
	}
	m := &Manager{
		loop:        l,
		options:     o,
		zones:       newZones(assignment.LocalityOf(o.Locality)),
		made:        time.Now(),
		builtIn:     builtIn(o.EDS, o.lookup()),
		noEndpoints: assignment.Empty(""),
		named:       map[string]*Cluster{},
		absent:      map[string]weak.Pointer[Cluster]{},
	}
	m.goExtension = m.launch
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Cluster returns the handle of a name, whether or not such a cluster exists. Call it on any goroutine.
func (m *Manager) Cluster(name string) *Cluster {
	m.mu.RLock()
	c := m.find(name)
	m.mu.RUnlock()
	if c != nil {
		return c
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c = m.find(name)
	if c == nil {
		c = &Cluster{manager: m, name: name}
		m.keepWeakly(c)
	}
	return c
}

func (m *Manager) find(name string) *Cluster {
	if c := m.named[name]; c != nil {
		return c
	}
	return m.absent[name].Value()
}

func (m *Manager) keepWeakly(c *Cluster) {
	if len(m.absent) >= m.sweepAt {
		maps.DeleteFunc(m.absent, func(_ string, p weak.Pointer[Cluster]) bool { return p.Value() == nil })
		m.sweepAt = 64 + len(m.absent)*3/2
	}
	m.absent[c.name] = weak.Make(c)
}

// attach adds v to the versions of its name, and returns the name's handle.
func (m *Manager) attach(v *Version) *Cluster {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.find(v.name)
	if c == nil {
		c = &Cluster{manager: m, name: v.name}
	}
	delete(m.absent, c.name)
	m.named[c.name] = c
	c.versions = append(c.versions, v)
	return c
}

// detach undoes attach. A name's statistics go with its last version.
func (m *Manager) detach(v *Version) {
	c := v.cluster
	c.versions = slices.DeleteFunc(c.versions, func(other *Version) bool { return other == v })
	if len(c.versions) > 0 {
		return
	}
	c.updates, c.hadTraffic = updateCounts{}, false
	if counted := c.counters.Swap(nil); counted != nil {
		counted.scope(m).Close()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.named, c.name)
	m.keepWeakly(c)
}

// serving returns the versions that serve, in no order.
func (m *Manager) serving() []*Version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	versions := make([]*Version, 0, len(m.named))
	for _, c := range m.named {
		if v := c.serving.Load(); v != nil {
			versions = append(versions, v)
		}
	}
	return versions
}

// Close closes every version that is left, and cuts every connection. Call it on the loop, or once that has stopped.
func (m *Manager) Close() {
	m.cancel()
	var versions []*Version
	m.mu.RLock()
	for _, c := range m.named {
		versions = append(versions, c.versions...)
	}
	m.mu.RUnlock()
	for _, v := range versions {
		v.Close()
	}
	m.cutConnections(func(*Conn) bool { return true })
	m.pools.Close()
}

func (m *Manager) cutConnections(chosen func(*Conn) bool) {
	for key := range m.dialled.Range {
		if c, ok := key.(*Conn); ok && chosen(c) {
			c.abort()
		}
	}
}

// AwaitRequests returns when no request and no pick is under way in any cluster, or else with the cause of the context's
// end. Connections from Dial do not count. Call it on any goroutine.
func (m *Manager) AwaitRequests(ctx context.Context) error {
	for slices.ContainsFunc(m.serving(), (*Version).busy) {
		if !backoff.Sleep(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (v *Version) busy() bool {
	if slices.ContainsFunc(v.madeMembers(), func(m member) bool { return m.Host.awaitingDone() > 0 }) {
		return true
	}
	c := v.cluster.counters.Load()
	return c != nil && c.own[rqActive].Load() > c.dialled.Load()
}
