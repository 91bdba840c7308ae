// Package listen makes the system's listening sockets, in two steps: a bound socket holds its address and refuses
// connections until it is told to listen.
package listen

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/config"
)

// Address is where a listener accepts: an IP address and port, or a unix socket. It is comparable.
type Address struct {
	IP   netip.AddrPort
	Path string // a leading @ means Linux's abstract namespace
}

// Network is "tcp" or "unix".
func (a Address) Network() string {
	if a.Path != "" {
		return "unix"
	}
	return "tcp"
}

// String is the address as package net spells it.
func (a Address) String() string {
	if a.Path != "" {
		return a.Path
	}
	return a.IP.String()
}

// Ephemeral says whether the system chooses the port.
func (a Address) Ephemeral() bool { return a.Path == "" && a.IP.Port() == 0 }

// Proto is the address as Envoy's message, or nil if it is zero.
func (a Address) Proto() *corev3.Address {
	switch {
	case a.Path != "":
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: a.Path}}}
	case !a.IP.IsValid():
		return nil
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: a.IP.Addr().String(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(a.IP.Port())},
	}}}
}

func (a Address) isFile() bool { return a.Path != "" && !strings.HasPrefix(a.Path, "@") }

// IPOf returns the IP address and port of a connection's end, with IPv4 never in IPv6 form. It is zero for other kinds.
func IPOf(a net.Addr) netip.AddrPort {
	var ip netip.AddrPort
	switch a := a.(type) {
	case *net.TCPAddr:
		ip = a.AddrPort()
	case *net.UnixAddr, nil:
	default:
		ip, _ = netip.ParseAddrPort(a.String())
	}
	return netip.AddrPortFrom(ip.Addr().Unmap(), ip.Port())
}

// Spec is an address, and all that must be settled when its socket is made.
type Spec struct {
	Address
	DualStack   bool        // an IPv6 socket accepts IPv4 too
	Mode        fs.FileMode // of a unix socket's file; 0 leaves it to the umask
	Freebind    bool
	Transparent bool
	ReusePort   bool // other processes may listen at the address too
	Options     []Option
}

// Overlaps says whether the system would refuse to bind both, unless their sockets agree to share the port.
func (s Spec) Overlaps(other Spec) bool {
	return s.Path == "" && other.Path == "" && !s.Ephemeral() && s.IP.Port() == other.IP.Port() &&
		(s.covers(other.IP.Addr()) || other.covers(s.IP.Addr()))
}

func (s Spec) covers(ip netip.Addr) bool {
	own := s.IP.Addr()
	return own == ip || own.IsUnspecified() && (s.DualStack || own.Is4() == ip.Is4())
}

// Parse reads a listener's address. The report stands at it.
func Parse(a *corev3.Address, r config.Report) (s Spec) {
	switch {
	case a.GetPipe() != nil:
		s.Path, s.Mode = a.GetPipe().GetPath(), fs.FileMode(a.GetPipe().GetMode())
		if longest := len(unix.RawSockaddrUnix{}.Path) - 1; len(s.Path) > longest {
			r.Invalid("pipe.path", "a unix socket's path can have at most %d bytes", longest)
		}
		if s.Mode != 0 && !s.isFile() {
			r.Invalid("pipe.mode", "an abstract socket has no mode")
		}
	case a.GetSocketAddress() != nil:
		sa := a.GetSocketAddress()
		if sa.GetProtocol() != corev3.SocketAddress_TCP {
			r.Unsupported("socket_address.protocol", "UDP listeners")
		}
		ip, err := netip.ParseAddr(sa.GetAddress())
		if err != nil {
			r.Invalid("socket_address.address", "%q is not an IP address", sa.GetAddress())
		}
		s.IP = netip.AddrPortFrom(ip.Unmap(), uint16(sa.GetPortValue()))
		s.DualStack = sa.GetIpv4Compat() && s.IP.Addr().Is6()
	case a.GetAddress() == nil: // the support table rejects other kinds
		r.Fail("", errors.New("an address is required"))
	}
	return s
}
