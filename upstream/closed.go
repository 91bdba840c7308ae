package upstream

import "github.com/hearth/hearth/config"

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

// isClosed reports whether the name serves such a version.
func (c *Cluster) isClosed() bool {
	v := c.serving.Load()
	return v != nil && v.Closed()
}
