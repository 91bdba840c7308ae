package presence

import (
	"cmp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// Keepalive says how a gRPC server notices a node that vanished without
// closing its connection: within Interval plus Timeout. The zero value is usable.
type Keepalive struct {
	// Interval is the silence after which the server pings. The default is 10
	// seconds, and gRPC raises anything below one second to that.
	Interval time.Duration
	// Timeout is how long the server waits for the answer to a ping, and how
	// long streams may outlive MaxConnectionAge. The default is 10 seconds.
	Timeout time.Duration
	// MaxConnectionAge makes every node reconnect this often, give or take a
	// tenth. It catches a dead node behind a proxy that answers pings for it.
	// The default is 30 minutes; a negative value means never.
	MaxConnectionAge time.Duration
}

// ServerOptions returns the options for grpc.NewServer that apply k. They also
// let nodes send their own pings every five seconds, where a stock server
// drops a client that pings more often than every five minutes.
func ServerOptions(k Keepalive) []grpc.ServerOption {
	timeout := cmp.Or(max(k.Timeout, 0), 10*time.Second)
	return []grpc.ServerOption{
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:             cmp.Or(max(k.Interval, 0), 10*time.Second),
			Timeout:          timeout,
			MaxConnectionAge: max(cmp.Or(k.MaxConnectionAge, 30*time.Minute), 0),
			// An xDS stream never finishes by itself, so the grace must end.
			MaxConnectionAgeGrace: timeout,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}
