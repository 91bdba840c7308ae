package upstream

import (
	"net/http"
	"net/netip"
	"strings"
)

// addressIndex finds the hosts of one list of members.
type addressIndex struct {
	of    *[]member
	hosts map[netip.AddrPort]*Host
}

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
				if host := b.hostAt(address); host != nil && attempt == 0 {
					return host
				} else if host != nil {
					attempt--
				}
			}
		}
	}
	return nil
}

// hostAt builds its index on the first call after an update.
func (b *balanced) hostAt(address netip.AddrPort) *Host {
	members, index := b.listed.Load(), b.byAddress.Load()
	if members == nil {
		return nil
	}
	if index == nil || index.of != members {
		index = &addressIndex{members, make(map[netip.AddrPort]*Host, len(*members))}
		for _, m := range *members {
			if a := m.Endpoint.Address; !a.IsUnix() && !a.IsName() {
				index.hosts[a.AddrPort()] = m.Host
			}
		}
		b.byAddress.Store(index)
	}
	return index.hosts[address]
}
