//go:build !linux

package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
)

func (s Spec) foreignAddressOptions() ([]Option, error) {
	if s.Freebind || s.Transparent {
		return nil, fmt.Errorf("freebind and transparent need Linux: %w", errors.ErrUnsupported)
	}
	return nil, nil
}

// OriginalDst is always zero, because only Linux tells where a redirected connection was going.
func OriginalDst(*net.TCPConn) netip.AddrPort { return netip.AddrPort{} }

// ignoreNewConnections fails: only Linux spreads a shared port's connections over its sockets.
func ignoreNewConnections(int) error { return errors.ErrUnsupported }
