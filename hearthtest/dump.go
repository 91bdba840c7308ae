package hearthtest

import (
	"errors"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/hearth/hearth/internal/recording"
	"github.com/hearth/hearth/server"
)

// FromDump is [New] for the admin page /config_dump. It takes the node and the static resources, and pushes the active clusters,
// endpoints, listeners, route tables and filters. A dump has no secrets, so what needs one starts only after its timeout, and
// serves nobody.
func FromDump(t testing.TB, dump []byte, opts Options) *Server {
	t.Helper()
	read, err := recording.ReadDump("config_dump.json", dump)
	must(t, errors.Join(append(read.Unknown, err)...))
	config := &bootstrapv3.Bootstrap{Node: read.Bootstrap.GetNode(), StaticResources: read.Bootstrap.GetStaticResources()}
	return start(t, &server.Bootstrap{Config: config}, read.Resources, opts)
}
