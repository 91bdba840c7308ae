// Package parts gives Hearth's own packages the parts of a server that no user needs, and keeps them out of its API.
package parts

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/lds"
)

// Parts is fixed once its server is built.
type Parts struct {
	Node      *corev3.Node
	Sources   *source.Set
	Listeners *lds.Manager
}

// Holder is what a server embeds. It has no exported field or method.
type Holder struct{ held Parts }

// Hold returns a holder of p.
func Hold(p Parts) Holder { return Holder{p} }

func (h *Holder) parts() *Parts { return &h.held }

// Of returns the parts of a server, or of anything else that embeds a [Holder].
func Of(server interface{ parts() *Parts }) *Parts { return server.parts() }
