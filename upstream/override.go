package upstream

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/upstream/internal/lb"
)

var errOverrideUnfit = fmt.Errorf("%w: the host that the request names is absent or unfit", ErrNoHealthyHost)

// pickOverride follows the override_host policy: attempt n goes to the nth address in the request's headers that is a
// host of the cluster, whatever its health. It returns nil if there is none.
func (b *balanced) pickOverride(header http.Header, attempt uint32) *Host {
	for _, name := range b.policy.OverrideHeaders {
		for _, list := range header[name] {
			for text := range strings.SplitSeq(list, ",") {
				address, err := netip.ParseAddrPort(strings.TrimSpace(text))
				if err != nil {
					continue
				}
				if m := b.listed.Load().memberAt(address); m != nil && attempt == 0 {
					return m.Host
				} else if m != nil {
					attempt--
				}
			}
		}
	}
	return nil
}

// overriding returns the host at an address if its health is among override_host_status, and otherwise nil.
func (b *balanced) overriding(address netip.AddrPort) *Host {
	m := b.listed.Load().memberAt(address)
	if m == nil {
		return nil
	}
	status := m.Endpoint.Health
	switch s := m.Host.standing(); {
	case s == failedCheck, s == unchecked, s == ejected:
		status = corev3.HealthStatus_UNHEALTHY
	case m.Health == lb.Degraded:
		status = corev3.HealthStatus_DEGRADED
	}
	if !b.policy.MayOverride(status) {
		return nil
	}
	return m.Host
}
