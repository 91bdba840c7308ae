package upstream

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Version is one configuration of a cluster, with its hosts. All its methods are for the loop.
//
// Its owner warms it in Envoy's order: Assign or Resolve, then fill its Secrets, then Check. Activate makes it serve,
// and Close ends it. Assign and Close may come at any point, and after Close nothing has an effect.
type Version struct {
	// What a pick reads. The pointers are fixed by Build.
	balancer    *lb.Balancer[*Host] // nil for the two types below
	aggregate   *aggregate
	originalDst *originalDst
	dormant     dormancy
	ejections   *ejections    // nil without outlier detection
	drops       atomic.Uint32 // per million
	picked      atomic.Bool   // there has been a pick
	bounded     bool          // the policy bounds load, so picks are counted in usage

	// Fixed by Build.
	eds          bool
	cutOnFail    bool // close_connections_on_host_health_failure
	removeAtOnce bool // ignore_health_on_host_removal
	manager      *Manager
	name         string
	statName     string
	serviceName  string
	policy       *lb.Config
	limits       *[routingPriorities]limits
	hash         *HashPolicy // nil unless the cluster has its own
	connector    connector
	http         *pool.Options
	checks       *checks    // nil without active checks
	dns          *resolving // nil outside a DNS cluster

	cluster   *Cluster // set by open, before the data path can see the version
	listed    atomic.Pointer[[]member]
	used      atomic.Pointer[usage]
	byAddress atomic.Pointer[addressIndex] // nil until a request names a host

	// The loop owns the rest.
	assigned *assignment.Assignment // as configured or last received
	expiry   *loop.Timer            // of endpoint_stale_after
	stale    bool
	dirty    bool // a host's health has changed since the hosts were last published
	closed   bool
}

// open takes up the version's name and creates the hosts that its configuration lists. It reports whether the version
// is still in use.
func (v *Version) open() bool {
	if v.cluster != nil || v.closed {
		return !v.closed
	}
	v.cluster = v.manager.attach(v)
	switch {
	case v.aggregate != nil:
		v.aggregate.open(v.manager)
	case v.dns != nil:
		v.applyAnswers()
	case v.assigned != nil:
		v.reconcile(v.assigned.Len(), numbered(v.assigned))
	}
	return true
}

// StatName is the name under which the cluster's statistics appear: alt_stat_name, or else its name.
func (v *Version) StatName() string { return v.statName }

// Secrets returns the holders that the cluster's transport sockets read.
func (v *Version) Secrets() []*secret.Holder { return v.connector.secrets() }

// Assign gives an EDS cluster its endpoints. After an error the hosts are as they were.
func (v *Version) Assign(a *assignment.Assignment) error {
	if !v.eds {
		return fmt.Errorf("cluster %q does not use EDS", v.name)
	}
	if !v.open() {
		return nil
	}
	if v.stale || !a.Equal(v.assigned) {
		if err := v.checkPriorities(a); err != nil {
			return err
		}
		v.assigned, v.stale = a, false
		size := a.Len()
		if size == 0 {
			v.cluster.updates.empty++
		}
		if !v.assignDormant(a) {
			v.reconcile(size, listings(a))
		}
	} else {
		if _, ok := v.swapDormant(a); ok { // which lets the older bytes go
			v.assigned = a
		}
		v.cluster.updates.noRebuild++
	}

	v.expiry.Stop()
	v.expiry = nil
	if a.StaleAfter > 0 {
		v.cluster.updates.timeoutReceived++
		v.expiry = v.manager.loop.AfterFunc(a.StaleAfter, v.expire)
	}
	return nil
}

func (v *Version) expire() {
	v.manager.options.Logger.Warn("endpoints went stale", "cluster", v.name, "after", v.assigned.StaleAfter)
	v.cluster.updates.stale++
	v.assigned, v.stale = assignment.Empty(v.name), true
	v.reconcile(0, listings(v.assigned))
}

func (v *Version) isLocal() bool { return v.name == v.manager.options.LocalCluster }

func (v *Version) checkPriorities(a *assignment.Assignment) error {
	if v.isLocal() {
		for i := range a.Groups {
			if a.Groups[i].Priority > 0 {
				return errors.New("the local cluster may only have priority 0")
			}
		}
	}
	return nil
}

// Activate makes the handle of the cluster's name serve this version, in one step. It starts DNS and health checks, if
// warming was cut short before them.
func (v *Version) Activate() {
	if !v.open() {
		return
	}
	v.startDNS()
	v.startChecks()
	v.flush()
	v.cluster.serving.Store(v)
	v.announce()
}

// announce tells those who follow the cluster that its hosts have changed.
func (v *Version) announce() {
	if v.cluster.serving.Load() != v {
		return
	}
	v.offerShortcut()
	if v.isLocal() && v.balancer != nil {
		v.balancer.Publish(v.manager.zones)
	}
	v.cluster.notify()
}

// Close stops the version's timers, checks and lookups, and drains its connections. If it was serving, its name
// becomes unknown.
func (v *Version) Close() {
	wasOpen := v.cluster != nil && !v.closed
	v.closed = true
	if !wasOpen {
		return
	}
	if v.cluster.serving.CompareAndSwap(v, nil) {
		v.cluster.shortcut.Store(nil)
		if v.isLocal() {
			v.manager.zones.Clear()
		}
		v.cluster.notify()
	}
	v.expiry.Stop()
	v.stopDNS()
	if v.ejections != nil {
		v.ejections.timer.Stop()
	}
	if v.originalDst != nil {
		v.originalDst.close()
	}
	for _, m := range v.members() { // this wakes it, so that a pick under way cannot make hosts that stay unretired
		v.retire(m.Host)
	}
	v.keepBalancerCounts()
	v.manager.detach(v)
}
