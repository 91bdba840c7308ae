package listen

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// foreignAddressOptions lets a socket be bound to, or accept for, an address that is not this machine's.
func (s Spec) foreignAddressOptions() (options []Option, err error) {
	level, freebind, transparent := unix.SOL_IP, unix.IP_FREEBIND, unix.IP_TRANSPARENT
	if s.IP.Addr().Is6() {
		level, freebind, transparent = unix.SOL_IPV6, unix.IPV6_FREEBIND, unix.IPV6_TRANSPARENT
	}
	if s.Freebind {
		options = append(options, flag(level, freebind, true))
	}
	if s.Transparent {
		options = append(options, flag(level, transparent, true))
	}
	return options, nil
}

// OriginalDst asks netfilter where a connection was going before it was redirected. The result is zero if it cannot say.
func OriginalDst(conn *net.TCPConn) (dst netip.AddrPort) {
	// Package unix has no call for a socket address, so these borrow the calls for structures that can hold one.
	_ = control(conn, func(fd int) error {
		if IPOf(conn.LocalAddr()).Addr().Is4() {
			v, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
			if err == nil {
				dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte(v.Multiaddr[4:8])), binary.BigEndian.Uint16(v.Multiaddr[2:4]))
			}
			return err
		}
		v, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST) // IP6T_SO_ORIGINAL_DST has the same number
		if err == nil {
			port := binary.NativeEndian.AppendUint16(nil, v.Addr.Port)
			dst = netip.AddrPortFrom(netip.AddrFrom16(v.Addr.Addr), binary.BigEndian.Uint16(port))
		}
		return err
	})
	return dst
}

// ignoreNewConnections makes a listening socket drop the first segment of each handshake.
func ignoreNewConnections(fd int) error {
	const flagsOffset, syn, ack = 13, 0x02, 0x10 // the filter's input begins with the TCP header
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: syn | ack},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}
