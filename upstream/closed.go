package upstream

import (
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// closedSet stands for the hosts of a cluster that must take no traffic.
type closedSet struct{ cause error }

func (*closedSet) members() []member { return nil }
func (*closedSet) start()            {}
func (*closedSet) succeed(hostSet)   {}
func (*closedSet) stop()             {}

// CloseForLackingSockets makes a version whose transport sockets hold a lack into one that takes no traffic, and contains
// its lacks. Were it only rejected, the version before would go on sending what is now meant to be protected. Call it where
// Build was called, once r has all findings.
func (v *Version) CloseForLackingSockets(r config.Report) {
	if r.Err() == nil {
		return
	}
	var cause error
	for _, field := range socketFields {
		if part, ok := r.At(string(field)).Contain("transport socket"); ok && cause == nil {
			cause = part.Cause
		}
	}
	if cause != nil {
		r.Contain("the rest of the cluster")
		v.hosts, v.connector = &closedSet{cause}, connector{}
	}
}

// Closed reports whether the version takes no traffic, because of a lack. It suits any goroutine.
func (v *Version) Closed() bool {
	_, closed := v.hosts.(*closedSet)
	return closed
}

// Bar keeps traffic from a serving version for that cause, or with nil lets it in again. Its hosts stay, with all that is known
// of them.
func (v *Version) Bar(cause error) {
	var bar *error
	if cause != nil {
		bar = &cause
	}
	if was := v.barred.Swap(bar); (was == nil) != (bar == nil) {
		v.cutIfClosed()
		v.announce()
	}
}

// closure says why the version takes no traffic, or returns nil. It suits any goroutine.
func (v *Version) closure() error {
	if set, closed := v.hosts.(*closedSet); closed {
		return set.cause
	}
	if cause := v.barred.Load(); cause != nil {
		return *cause
	}
	return nil
}

// isClosed reports whether the name serves a version that takes no traffic.
func (c *Cluster) isClosed() bool {
	v := c.serving.Load()
	return v != nil && v.closure() != nil
}

// cutIfClosed has the connections of a closed cluster cut when this batch ends, in one pass for all that it closes.
func (v *Version) cutIfClosed() {
	m := v.manager
	if m.cutting || !v.cluster.isClosed() {
		return
	}
	m.cutting = true
	m.loop.At(loop.Release, func() {
		m.cutting = false
		m.cutConnections(func(c *Conn) bool { return c.host.version.Load().cluster.isClosed() })
	})
}

// AddedGuard names what v's transport sockets protect and those of the serving version do not, or returns "". A nil v stands
// for an unknown version, which is taken to verify every host.
func (v *Version) AddedGuard(serving *Version) string {
	if serving.Closed() {
		return ""
	}
	before := serving.connector.guards()
	now := []tlsconf.Guard{tlsconf.VerifiesPeer}
	if v != nil {
		now = v.connector.guards()
	}
	sameLabels := func(a, b socketMatch) bool { return slices.Equal(*a.labels, *b.labels) }
	if v == nil || !slices.EqualFunc(v.connector.matches, serving.connector.matches, sameLabels) { // any host may change its socket
		before, now = []tlsconf.Guard{slices.Min(before)}, []tlsconf.Guard{slices.Max(now)}
	}
	for i := range now {
		if now[i] > before[i] {
			return (before[i] + 1).String()
		}
	}
	return ""
}

// guards lists that of each socket which a host can get, in the order in which they are tried.
func (k *connector) guards() (list []tlsconf.Guard) {
	for _, m := range k.matches {
		list = append(list, m.socket.Guard())
		if len(*m.labels) == 0 { // it matches every host
			return list
		}
	}
	return append(list, k.socket.Guard())
}
