package match

import (
	"net/netip"
)

// IsLocal reports whether a connection comes from the same machine, as Envoy judges that.
func IsLocal(source, destination netip.Addr) bool {
	return !source.IsValid() || source.IsLoopback() || source == destination
}
