package upstream

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Version is one configuration of a cluster. Its methods are for the loop.
//
// Its owner calls Admit, and warms it in Envoy's order: Assign or Discover, then fill its Secrets, then Check. Activate
// makes it serve, and Close ends it. Assign and Close may come at any point, and after Close nothing has an effect.
type Version struct {
	// Fixed by Build.
	hosts     hostSet
	policy    *lb.Config
	manager   *Manager
	name      string
	statName  string
	limits    *[routingPriorities]limits
	hash      *HashPolicy // nil unless the cluster has its own
	connector connector
	http      *pool.Options

	cluster  *Cluster // set by attach, before the data path can see the version
	resource atomic.Pointer[resource]
	counted  atomic.Pointer[counters] // the name's, from the first use on
	barred   atomic.Pointer[error]    // see Bar
	picked   atomic.Bool              // there has been a pick

	badLoadLogged       atomic.Bool // a fault in a host's load reports
	droppedMetricLogged atomic.Bool

	cutOnFail      bool // close_connections_on_host_health_failure; fixed by Build
	wantsSuccesses bool // outlier detection or the policy learns from them; fixed by Build
	ordinary       bool // no extension of the program's has built a part, and its policy is another cluster's too; fixed by Build
	started, ended bool // owned by the loop
}

// hostSet is the hosts of a version: a *balanced, *destinations, *aggregate or *closedSet.
type hostSet interface {
	// members returns the hosts as they are now. It suits any goroutine; the other methods are for the loop.
	members() []member
	// start follows the version's taking up its name.
	start()
	// succeed prepares to serve, and takes what stays from the set that serves now, if that is not nil.
	succeed(old hostSet)
	// stop retires the hosts that no successor has taken.
	stop()
}

// attach takes up the version's name. It reports whether the version is still in use.
func (v *Version) attach() bool {
	if v.cluster == nil && !v.ended {
		v.cluster = v.manager.attach(v)
	}
	return !v.ended
}

// open is attach that also makes the hosts.
func (v *Version) open() bool {
	if v.attach() && !v.started {
		v.started = true
		v.hosts.start()
	}
	return !v.ended
}

// balanced returns nil if the version's hosts are of another kind.
func (v *Version) balanced() *balanced {
	b, _ := v.hosts.(*balanced)
	return b
}

// Name is the cluster's name.
func (v *Version) Name() string { return v.name }

// StatName is the name under which the cluster's statistics appear: alt_stat_name, or else its name.
func (v *Version) StatName() string { return v.statName }

// ServiceName is the name of the cluster's assignment, if its configuration gives one.
func (v *Version) ServiceName() string {
	if b := v.balanced(); b != nil {
		return b.serviceName
	}
	return ""
}

// Secrets returns the holders that the cluster's transport sockets read.
func (v *Version) Secrets() []*secret.Holder { return v.connector.secrets() }

// Assign gives the endpoints of a cluster whose source is extension.Assigned. After an error the hosts are as they were.
func (v *Version) Assign(a *assignment.Assignment) error {
	b := v.balanced()
	if b == nil || !b.subscribed {
		return fmt.Errorf("cluster %q does not use EDS", v.name)
	}
	if !v.open() {
		return nil
	}
	return b.assign(a)
}

// Discovery says what Discover waits for, and for how long. It returns "" if warming has no such wait.
func (v *Version) Discovery() (what string, timeout time.Duration) {
	if b := v.balanced(); b != nil && b.watcher != nil && b.watcher.awaited {
		return b.watcher.what, b.watcher.timeout
	}
	return "", 0
}

// Discover starts to watch for hosts. It calls report with nil once every part has had endpoints, and until then with each
// error after which no part is left to hear from.
func (v *Version) Discover(report func(error)) {
	if v.open() {
		w := v.balanced().watcher
		w.report = report
		w.start()
	}
}

// CheckTimeout is how long first results can take, or 0 if the cluster has no active checks.
func (v *Version) CheckTimeout() time.Duration {
	if b := v.balanced(); b != nil && b.checks != nil {
		return b.checks.config.FirstResultWithin()
	}
	return 0
}

// Check starts active checks, and calls done once every checked host has had a result or has left. Hosts that arrive
// meanwhile are awaited too. With nothing to await, done is called before Check returns.
func (v *Version) Check(done func()) {
	if v.open() {
		v.balanced().awaitChecks(done)
	}
}

// Activate makes the handle of the cluster's name serve this version, in one step. It starts watches and health checks, if
// warming was cut short before them. Close the version that served before at once.
func (v *Version) Activate() {
	if !v.open() {
		return
	}
	var before hostSet
	if old := v.cluster.serving.Load(); old != nil && old != v {
		before = old.hosts
	}
	v.hosts.succeed(before)
	v.cluster.serving.Store(v)
	v.cluster.warming.CompareAndSwap(v, nil)
	v.cluster.applyLimits()
	v.cutIfClosed()
	v.announce()
}

// announce tells those who follow the cluster that its hosts have changed.
func (v *Version) announce() {
	if v.cluster.serving.Load() != v {
		return
	}
	v.offerShortcut()
	if b := v.balanced(); b != nil {
		b.syncLoadStreams()
		if v.isLocal() {
			b.balancer.Publish(v.manager.zones)
		}
	}
	v.cluster.notify()
}

// Close stops the version's timers, checks and watches, and drains the connections of the hosts that it still has. If it
// was serving, its name becomes unknown.
func (v *Version) Close() {
	wasOpen := v.cluster != nil && !v.ended
	v.ended = true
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
	if v.cluster.warming.CompareAndSwap(v, nil) {
		v.cluster.notify()
	}
	if v.started {
		v.hosts.stop()
	}
	v.manager.detach(v)
}

// retire lets go of a host that picks no longer find. What it carries runs to its end.
func (v *Version) retire(h *Host) {
	h.setStanding(removed)
	h.eachPool((*pool.Pool).Drain)
	v.closeAfterGrace(h)
	if n := h.dones(); n > 0 {
		v.cluster.count().retiredDones += n
	}
	v.manager.keepLoad(v, h)
}

func (v *Version) isLocal() bool { return v.name == v.manager.options.LocalCluster }

// accept returns a checked copy of an extension's endpoints. It suits any goroutine.
func (v *Version) accept(a *assignment.Assignment) (*assignment.Assignment, error) {
	a, err := a.Checked()
	if err != nil {
		return nil, err
	}
	return a, v.checkPriorities(a)
}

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
