// Package service is what a server knows of the services that a program may leave out. It imports none of their messages,
// which are most of their size.
package service

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/cds"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/upstream"
)

// Set has a field for each service, which is nil unless the program links it.
type Set struct {
	HDS      func(HDSOptions) HDS
	CSDS     func(*parts.Parts) CSDS
	Profiles http.Handler // for the admin paths that end with the name of a profile
}

// Sealed is a [Set] that can stand in the public API.
type Sealed struct{ set Set }

// Seal hides the fields of s.
func (s Set) Seal() Sealed { return Sealed{s} }

// Add gives s the services of more.
func (s *Set) Add(more Sealed) {
	if more.set.HDS != nil {
		s.HDS = more.set.HDS
	}
	if more.set.CSDS != nil {
		s.CSDS = more.set.CSDS
	}
	s.Profiles = cmp.Or(more.set.Profiles, s.Profiles)
}

// Missing tells the operator how a program gets the service of a package.
func Missing(pkg string) string {
	return "this program does not link it; import github.com/hearth/hearth/server/" + pkg + ", and put " + pkg + ".Service() in server.Options.Services"
}

// HDSOptions is what the client of one HDS server works with.
type HDSOptions struct {
	Conn     grpc.ClientConnInterface
	Node     *corev3.Node
	Clusters *cds.Manager // holds nothing else
	Hosts    *upstream.Manager
	Log      *slog.Logger
}

// HDS is the client of one HDS server.
type HDS interface {
	// Run keeps one stream open until ctx ends. Do not call it on the loop.
	Run(ctx context.Context)
	// Close stops the checks. It runs on the loop.
	Close()
	Stats() stats.Table
	// Dump returns a new ClientConfig with the latest specifier, unredacted, or nil before the first.
	Dump() proto.Message
}

// CSDS describes one server's resources.
type CSDS interface {
	// Handler serves gRPC calls.
	http.Handler
	// Status returns a ClientStatusResponse, redacted.
	Status(contents bool) proto.Message
	// Dump returns a new ClientConfig with the resources of some types, unredacted, or nil if there are none.
	Dump(typeURLs ...string) proto.Message
}
