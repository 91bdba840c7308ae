package upstream

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/optional"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// manyDestinations is the number of hosts from which an ORIGINAL_DST cluster does not wait for cleanup_interval.
// Clients choose the destinations, and the interval can be centuries.
const manyDestinations = 1 << 14

// originalDst makes a host for each destination that callers name, and forgets those that fall idle.
type originalDst struct {
	forward  *forward // set in a dynamic forward proxy, whose destinations come from there
	header   string   // canonical; empty unless use_http_header
	port     *uint16
	interval time.Duration
	group    assignment.Group // of every host

	mu      sync.RWMutex
	hosts   map[netip.AddrPort]*destination
	crowded int  // the number of hosts that brings cleanup forward
	closed  bool // from now on hosts are not kept

	timer *loop.Timer // owned by the loop; nil while there are no hosts
}

type destination struct {
	Host
	recent atomic.Bool // picked since the last cleanup
}

func parseOriginalDst(c *clusterv3.Cluster) *originalDst {
	o := &originalDst{interval: max(optional.Duration(c.GetCleanupInterval(), 5*time.Second), time.Millisecond), crowded: manyDestinations}
	config := c.GetOriginalDstLbConfig()
	if config.GetUseHttpHeader() {
		o.header = http.CanonicalHeaderKey(cmp.Or(config.GetHttpHeaderName(), "x-envoy-original-dst-host"))
	}
	if port := config.GetUpstreamPortOverride(); port != nil {
		o.port = new(uint16(port.GetValue()))
	}
	return o
}

// pickOriginalDst returns the host that the header names, or else the one at to. It returns nil if there is neither.
func (v *Version) pickOriginalDst(to netip.AddrPort, header http.Header) *Host {
	o := v.originalDst
	if values := header[o.header]; o.header != "" && len(values) > 0 {
		if named, err := netip.ParseAddrPort(values[0]); err == nil {
			to = named
		} else {
			v.usage().counters.own[originalDstHostInvalid].Add(1)
		}
	}
	if !to.IsValid() {
		return nil
	}
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	if o.port != nil {
		to = netip.AddrPortFrom(to.Addr(), *o.port)
	}

	o.mu.RLock()
	d := o.hosts[to]
	if d != nil {
		d.recent.Store(true)
	}
	o.mu.RUnlock()
	if d == nil {
		d = v.addDestination(to)
	}
	return &d.Host
}

func (v *Version) addDestination(to netip.AddrPort) *destination {
	o := v.originalDst
	o.mu.Lock()
	defer o.mu.Unlock()
	if d := o.hosts[to]; d != nil {
		return d
	}
	d := new(destination)
	d.endpoint.Store(&assignment.Endpoint{Address: assignment.IPAddress(to), Weight: 1})
	d.group.Store(&o.group)
	d.recent.Store(true)
	if o.closed {
		d.gone.Store(true)
		return d
	}
	if o.hosts == nil {
		o.hosts = map[netip.AddrPort]*destination{}
	}
	o.hosts[to] = d
	v.manager.loop.Post(v.destinationAdded)
	return d
}

func (v *Version) destinationAdded() {
	if v.closed {
		return
	}
	o := v.originalDst
	v.cluster.updates.membership++
	v.announce()
	o.mu.RLock()
	crowded := len(o.hosts) >= o.crowded
	o.mu.RUnlock()
	if crowded {
		v.dropIdleDestinations(true)
	} else if o.timer == nil {
		o.timer = v.manager.loop.AfterFunc(o.interval, func() { v.dropIdleDestinations(false) })
	}
}

// dropIdleDestinations forgets the hosts that nothing uses. In a crowd, idle connections and recent picks save none.
func (v *Version) dropIdleDestinations(crowded bool) {
	o := v.originalDst
	var dropped []*Host
	o.mu.Lock()
	for to, d := range o.hosts {
		u := d.used.Load()
		wanted := d.recent.Swap(false) || u != nil && u.connections.Active.Load() > 0
		if d.ActiveRequests() == 0 && (crowded || !wanted) {
			delete(o.hosts, to)
			dropped = append(dropped, &d.Host)
		}
	}
	left := len(o.hosts)
	o.crowded = max(manyDestinations, 2*left)
	if left == 0 {
		o.hosts = nil
	}
	o.mu.Unlock()

	o.timer.Stop()
	o.timer = nil
	if left > 0 {
		o.timer = v.manager.loop.AfterFunc(o.interval, func() { v.dropIdleDestinations(false) })
	}
	if len(dropped) > 0 {
		v.finishChange(dropped, false)
		v.announce()
	}
}

func (o *originalDst) members() []member {
	o.mu.RLock()
	members := make([]member, 0, len(o.hosts))
	for _, d := range o.hosts {
		members = append(members, member{Host: &d.Host, Endpoint: d.endpoint.Load(), Group: &o.group, Health: lb.Healthy})
	}
	o.mu.RUnlock()
	slices.SortFunc(members, func(a, b member) int { return a.Endpoint.Address.AddrPort().Compare(b.Endpoint.Address.AddrPort()) })
	return members
}

func (o *originalDst) close() {
	o.timer.Stop()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}
