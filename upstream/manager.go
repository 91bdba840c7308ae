package upstream

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"weak"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/recent"
	"github.com/hearth/hearth/internal/dns"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// ManagerOptions configures a [Manager]. Every field is optional.
type ManagerOptions struct {
	Logger *slog.Logger
	// Dial replaces the system's dialer, and with it the settings for keepalive and source address.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Lookup replaces the resolver of DNS clusters. A name without addresses is an empty answer, not an error.
	Lookup func(ctx context.Context, name string, family dns.Family, config *dns.Config) (dns.Answer, error)
	// Locality is the node's, and LocalCluster the cluster that it belongs to. Zone-aware routing needs both.
	Locality     *corev3.Locality
	LocalCluster string
	// Bind is for clusters without an upstream_bind_config of their own. Judge it first with [CheckBind].
	Bind *corev3.BindConfig
}

// Manager holds the clusters of one server. Package server makes and drives it; other programs need only [Cluster].
type Manager struct {
	loop    *loop.Loop
	options ManagerOptions
	sources *sourceAddresses
	zones   *lb.Zones
	sockets tlsconf.Builder
	pools   pool.Group
	dialled sync.Map      // the open *conn values, as keys
	lookups chan struct{} // holds a token for each DNS lookup under way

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
}

// NewManager returns a manager without clusters, whose state belongs to l.
func NewManager(l *loop.Loop, o ManagerOptions) *Manager {
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.Lookup == nil {
		o.Lookup = dns.New(dns.Options{Dial: o.Dial}).Lookup
	}
	newZones := lb.NewZones
	if o.LocalCluster == "" {
		newZones = lb.NewLoneZones
	}
	m := &Manager{
		loop:    l,
		options: o,
		sources: parseBind(o.Bind, config.NewReport()),
		zones:   newZones(assignment.LocalityOf(o.Locality)),
		lookups: make(chan struct{}, maxLookups),
		named:   map[string]*Cluster{},
		absent:  map[string]weak.Pointer[Cluster]{},
	}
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
	if c = m.find(name); c == nil {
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
	if c.versions = slices.DeleteFunc(c.versions, func(other *Version) bool { return other == v }); len(c.versions) > 0 {
		return
	}
	c.updates, c.hadTraffic = updateCounts{}, false
	c.counters.Store(nil)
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
	for key := range m.dialled.Range {
		if c, ok := key.(*conn); ok {
			c.abort()
		}
	}
	m.pools.Close()
}
