package upstream

import (
	"context"
	"iter"
	"slices"

	"github.com/hearth/hearth/upstream/internal/lb"
)

// Health says whether a host is fit for traffic.
type Health uint8

// The states of a host, by its control plane, its active checks and outlier detection together.
const (
	Healthy   Health = iota
	Degraded         // used only when healthy hosts fall short
	Unhealthy        // used only in panic
)

// String returns the state in lower case.
func (h Health) String() string {
	return [...]string{"healthy", "degraded", "unhealthy"}[min(h, Unhealthy)]
}

func healthOf(m member) Health { return Health(min(m.Health, lb.Unhealthy)) }

// HostStatus describes a host at one moment.
type HostStatus struct {
	Host                  *Host
	Health                Health
	Priority, Weight      uint32
	Region, Zone, SubZone string
}

// Hosts lists the cluster's hosts as they are now. Those of an aggregate cluster are its members', in order.
func (c *Cluster) Hosts() []HostStatus { return c.hosts((*Version).members) }

// Peek is [Cluster.Hosts] for a status page. It leaves an unused cluster as small as it is, so the caller must keep no
// host. Call it on any goroutine.
func (m *Manager) Peek(name string) []HostStatus { return m.Cluster(name).hosts((*Version).peek) }

func (c *Cluster) hosts(list func(*Version) []member) []HostStatus {
	var hosts []HostStatus
	for _, source := range c.sources() {
		v := source.serving.Load()
		if v == nil {
			continue
		}
		members := list(v)
		hosts = slices.Grow(hosts, len(members))
		for _, m := range members {
			s := HostStatus{Host: m.Host, Health: healthOf(m), Priority: m.Group.Priority, Weight: m.Endpoint.Weight}
			s.Region, s.Zone, s.SubZone = m.Group.Locality.Names()
			hosts = append(hosts, s)
		}
	}
	return hosts
}

// Watch yields [Cluster.Hosts] at once, and again after each change of the hosts or their health, until ctx ends or the
// server closes. A slow loop body delays nobody: it skips to the latest state.
func (c *Cluster) Watch(ctx context.Context) iter.Seq[[]HostStatus] {
	return func(yield func([]HostStatus) bool) {
		changed := make(chan struct{}, 1)
		defer c.subscribe(changed)()
		for c.yieldAndWait(ctx, changed, yield) {
			continue
		}
	}
}

// yieldAndWait is one round of Watch. An aggregate's members can differ from round to round.
func (c *Cluster) yieldAndWait(ctx context.Context, changed chan struct{}, yield func([]HostStatus) bool) bool {
	for _, member := range c.sources()[1:] {
		if member != c {
			defer member.subscribe(changed)()
		}
	}
	if !yield(c.Hosts()) {
		return false
	}
	select {
	case <-changed:
	case <-ctx.Done():
	case <-c.manager.ctx.Done():
	}
	return ctx.Err() == nil && c.manager.ctx.Err() == nil
}

// sources returns c, and then its members if it is an aggregate.
func (c *Cluster) sources() []*Cluster {
	if v := c.serving.Load(); v != nil {
		if a, ok := v.hosts.(*aggregate); ok {
			return append([]*Cluster{c}, a.clusters...)
		}
	}
	return []*Cluster{c}
}

func (c *Cluster) subscribe(changed chan<- struct{}) (cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers == nil {
		c.watchers = map[chan<- struct{}]struct{}{}
	}
	c.watchers[changed] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, changed)
	}
}

func (c *Cluster) notify() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for changed := range c.watchers {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}
