package rbac_test

import (
	"errors"
	"testing"

	upstreamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/rbac/matchers/upstream_ip_port/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/proxy/internal/proxytest"
)

// No filter saves the upstream address, so a rule on it that loaded would never match, and would let in what Envoy denies.
func TestARuleOnTheUpstreamAddressCannotFailOpen(t *testing.T) {
	name := string(proto.MessageName(new(upstreamv3.UpstreamIpPortMatcher)))
	loopback := "{matcher: " + typed(name, "upstream_ip: {address_prefix: 127.0.0.0, prefix_len: 8}") + "}"
	for _, fields := range []string{rules("DENY", loopback, anyone), rules("ALLOW", "{not_rule: "+loopback+"}", anyone)} {
		for _, setup := range []proxytest.Setup{{Filters: httpFilter(fields)}, {Network: networkFilter(fields)}} {
			setup.Definitions = definitions
			if _, err := setup.Try(t); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("%s: got %v, want a lack", fields, err)
			}
		}
	}
}
