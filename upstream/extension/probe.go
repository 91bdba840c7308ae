package extension

import (
	"context"
	"net"
)

// Probe is a cluster's way to check a host.
type Probe struct {
	// Check is required. It makes one check, and returns by the time that its context ends. Calls for different hosts
	// overlap. An error means that the host could not be reached or did not answer, and counts towards unhealthy_threshold.
	//
	// After an error on a connection that was kept from an earlier check, it is called again with a new one.
	Check func(context.Context, Target) (Verdict, error)
	// ALPN is offered in a TLS handshake if the configuration names no protocols.
	ALPN []string
}

// Target is the host of one check.
type Target struct {
	// Cluster is the name of its cluster.
	Cluster string
	// Addr is where its checks go.
	Addr net.Addr
	// Hostname is that of its health_check_config, and may be empty.
	Hostname string
	// Connect returns the connection that was kept from the last check, or opens one through the cluster's transport
	// socket. Hearth closes it, also when the context ends. Call it only before Check returns.
	Connect func() (*Link, error)
}

// Link is a connection for checks.
type Link struct {
	// Conn is a *tls.Conn under TLS.
	net.Conn
	// Reused says that it has served an earlier check.
	Reused bool
	// Spent is for the check to set if the connection cannot serve another.
	Spent bool
	// Session is for the check to keep whatever belongs to this connection. If it is an [io.Closer], Hearth closes it after
	// the connection, and never during a check.
	Session any
}

// Verdict is what a host's answer says. The zero value passes.
type Verdict struct {
	// Failure, if set, says why the host failed. The operator sees it.
	Failure string
	// HTTPStatus is that of an answer that fails, for the event log.
	HTTPStatus int
	// Retriable makes a failure count towards unhealthy_threshold. Otherwise the host is unhealthy at once.
	Retriable bool
	// Excluded, with a failure, also leaves the host out of the totals that decide on priorities and panic.
	Excluded bool
	// Degraded marks a host that passes as one to use only when healthy hosts fall short.
	Degraded bool
	// VerifiedCluster counts the check in health_check.verify_cluster.
	VerifiedCluster bool
}
