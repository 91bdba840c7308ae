// Package extension is what a cluster type, a balancing policy or a health check works with. Hearth's own are written
// against this package alone.
//
//	Extension           Builds       Supplies                          Hearth keeps
//	upstream.Discovery  [Source]     a cluster's hosts                 warming, health, balancing
//	upstream.Policy     [Balancing]  the choice among eligible hosts   subsets, priorities, localities, panic
//	upstream.Checker    [Probe]      one check of one host             schedule, thresholds, connections
//
// # Where an extension's code runs
//
// Never on the control goroutine. Build runs while an update is decoded, in parallel with other clusters. It must start
// nothing, because the cluster may still be rejected and nobody says so. A [Watch] and a check run on goroutines of their
// own. So does a policy's NewPicker. The rest of a policy, and a destination, run on the goroutine of the request.
//
// # What a fault costs
//
// A Build that panics, or takes more than five seconds, rejects its cluster. A Watch that panics has failed: its hosts
// stay, and it is called again. A check that panics or outlasts its timeout has failed. A policy or destination that
// panics, and a picker that returns what it was not offered, fail the request with upstream.ErrExtension. So does a
// NewPicker that takes more than five seconds. A Pick that blocks holds its request, and is logged.
package extension

import (
	"context"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/upstream/assignment"
)

// Context is what an extension is built from. It must change none of it.
type Context struct {
	// Cluster is the whole resource, with its metadata and protocol options. Keeping it keeps much memory.
	Cluster *clusterv3.Cluster
	// Config is the extension's typed_config, at which its report stands. It is nil for one that an older field chose,
	// such as lb_policy, and the report then stands at the message that has that field.
	Config *anypb.Any
	// Endpoints is the cluster's load_assignment, which may be empty.
	Endpoints *assignment.Assignment
	// TLS says whether the cluster's own transport socket is TLS.
	TLS bool
	// Go runs f on a goroutine whose context ends when the server closes, and which the server waits for. It reports
	// false, and drops f, once the server is closing. It is for work that requests set off, not for Build.
	Go func(f func(context.Context)) bool
}
