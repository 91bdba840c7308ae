package eds

import (
	"cmp"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

const (
	// A changed cluster gives the control plane this long to send a fresh assignment before it uses the held one.
	grace = time.Second
	// Transport sockets can depend on endpoint metadata, so a serving cluster whose sockets changed waits longer.
	socketGrace = 15 * time.Second
)

// Need is the assignment that a cluster names.
type Need struct {
	source source.Ref
	name   string
}

// Resolve checks where a cluster's assignment is to come from. It suits any goroutine.
func (m *Manager) Resolve(cluster string, s extension.Assigned, r config.Report) Need {
	name := cmp.Or(s.ServiceName, cluster)
	return Need{m.env.Sources.ResolveFor(name, s.From, r.At(s.Field)), name}
}

// FromFile reports whether the assignment needs no control plane.
func (n Need) FromFile() bool { return n.source.File }

// Subscription feeds one version of a cluster. The zero value feeds none.
type Subscription struct {
	cluster *upstream.Version
	usage   *warm.Usage[*received]
	expiry  *loop.Timer // of endpoint_stale_after
	leds    *localities // nil unless the latest assignment has collections
	counts  counts

	assigned bool // the cluster has had endpoints
	stale    bool // they have gone stale
}

// counts is the statistics that pass from version to version.
type counts struct{ usedHeld, stale, timeoutReceived uint32 }

// Subscribe makes c wait for the cluster's assignment, and keeps its hosts current afterwards. Active and warming are the
// subscriptions of the name's other versions, and may be nil. Call it in [warm.Driver.Admit].
func (m *Manager) Subscribe(s *Subscription, c *warm.Candidate, cluster *upstream.Version, n Need, active, warming *Subscription) {
	s.cluster = cluster
	use := warm.Use[*received]{Source: n.source, Name: n.name, Apply: func(a *received) error { return m.apply(s, c, a) }}
	// Only a changed user of an assignment waits for a fresh one, and not from a file, which does not follow CDS.
	switch {
	case n.FromFile():
	case active.meets(n) && !cluster.SameSockets(active.cluster):
		use.Grace = cmp.Or(m.env.SocketGrace, socketGrace)
	case active.meets(n), warming.meets(n):
		use.Grace = grace
	}
	s.usage = m.feed.Want(c, use)
}

// Follow asks for the assignment of a cluster that has no use for it. Some control planes answer only a request that has
// the names of all the clusters that they sent.
func (m *Manager) Follow(c *warm.Candidate, n Need) {
	m.feed.Want(c, warm.Use[*received]{Source: n.source, Name: n.name, Apply: func(*received) error { return nil }})
}

func (s *Subscription) meets(n Need) bool {
	return s != nil && s.usage != nil && s.usage.Is(n.source, n.name)
}

func (m *Manager) apply(s *Subscription, c *warm.Candidate, a *received) error {
	if a.sources != nil {
		m.assemble(s, c, a)
	} else if err := s.take(a.Assignment); err != nil {
		return err
	}
	s.stale = false
	s.Close()
	if after := a.StaleAfter; after > 0 {
		s.counts.timeoutReceived++
		s.expiry = m.env.Loop.AfterFunc(after, func() {
			m.env.Log.Warn("endpoints went stale", "cluster", s.cluster.Name(), "after", after)
			s.counts.stale++
			s.stale = true
			_ = s.cluster.Assign(assignment.Empty("")) // nothing can be wrong with it
		})
	}
	return nil
}

// take gives the cluster an assignment that has no collections.
func (s *Subscription) take(a *assignment.Assignment) error {
	if err := s.cluster.Assign(a); err != nil {
		return err
	}
	s.assigned = true
	if s.leds != nil {
		s.leds.sequel.Close()
		s.leds = nil
	}
	return nil
}

// Activated tells the subscription that its version serves, in place of that of old, which may be nil.
func (s *Subscription) Activated(old *Subscription) {
	if old != nil {
		s.counts.usedHeld += old.counts.usedHeld
		s.counts.stale += old.counts.stale
		s.counts.timeoutReceived += old.counts.timeoutReceived
	}
	if s.usage != nil && s.usage.UsedHeld() {
		s.counts.usedHeld++
	}
}

// Close stops the subscription's timer. Its use of the assignment ends with its candidate.
func (s *Subscription) Close() {
	s.expiry.Stop()
	s.expiry = nil
}

// Table returns a table for [Subscription.AddRow].
func Table() stats.Table {
	return warm.CountersTable("cluster.%s", []string{"envoy_cluster_name"},
		stats.Column{Name: "assignment_use_cached"}, stats.Column{Name: "assignment_stale"}, stats.Column{Name: "assignment_timeout_received"})
}

// AddRow adds the subscription's statistics, unless it feeds no cluster.
func (s *Subscription) AddRow(t *stats.Table, keys []string) {
	if s.usage != nil {
		t.Rows = append(t.Rows, s.usage.Resource().Row(keys, uint64(s.counts.usedHeld), uint64(s.counts.stale), uint64(s.counts.timeoutReceived)))
	}
}
