package descriptor

import (
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
)

// Text names a descriptor by its keys. The values are left out, since one may be a client's credential.
func Text(d *commonv3.RateLimitDescriptor) string {
	var keys []string
	for _, e := range d.GetEntries() {
		keys = append(keys, e.GetKey())
	}
	return "(" + strings.Join(keys, ", ") + ")"
}
