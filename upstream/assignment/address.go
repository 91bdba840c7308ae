package assignment

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"unique"
)

// Address is an IP address and port, a unix socket, or a host name and port. It is comparable, so it can key a map,
// and it never points into an assignment's bytes.
type Address struct {
	// An IPv4 address has ipv4Mark, itself and its port here, and nothing shared. An IPv6 address has its lower half.
	bits   uint64
	shared unique.Handle[sharedAddress]
}

// sharedAddress is the rest of an address that is not IPv4. The IPv6 hosts of one network and port have it in common.
type sharedAddress struct {
	network uint64 // the upper half of an IPv6 address
	text    string // the path, the host name or an IPv6 zone
	port    uint16
	kind    addressKind
}

type addressKind uint16

const (
	ipv4 addressKind = iota + 1
	ipv6
	unix
	named
)

// ipv4Mark tells 0.0.0.0:0 from no address.
const ipv4Mark = 1 << 48

// IPAddress returns the address of an IP socket.
func IPAddress(ap netip.AddrPort) Address {
	ip := ap.Addr()
	if ip.Is4() {
		four := ip.As4()
		return Address{bits: ipv4Mark | uint64(binary.BigEndian.Uint32(four[:]))<<16 | uint64(ap.Port())}
	}
	all := ip.As16()
	network, host := binary.BigEndian.Uint64(all[:8]), binary.BigEndian.Uint64(all[8:])
	return Address{host, unique.Make(sharedAddress{network, ip.Zone(), ap.Port(), ipv6})}
}

// UnixAddress returns the address of a unix socket. A path that starts with @ is abstract.
func UnixAddress(path string) Address {
	return Address{shared: unique.Make(sharedAddress{text: path, kind: unix})}
}

// NamedAddress returns an address that has yet to be resolved.
func NamedAddress(host string, port uint16) Address {
	return Address{shared: unique.Make(sharedAddress{text: host, port: port, kind: named})}
}

// rest returns the shared part, or what would stand in it.
func (a Address) rest() sharedAddress {
	switch {
	case a.shared != (unique.Handle[sharedAddress]{}):
		return a.shared.Value()
	case a.IsZero():
		return sharedAddress{}
	}
	return sharedAddress{port: uint16(a.bits), kind: ipv4}
}

// IsZero reports whether a is no address at all.
func (a Address) IsZero() bool { return a == Address{} }

// IsUnix reports whether a is a unix socket.
func (a Address) IsUnix() bool { return a.rest().kind == unix }

// IsName reports whether a is a host name.
func (a Address) IsName() bool { return a.rest().kind == named }

// AddrPort returns the IP address and port. The result is not valid for a unix socket or a host name.
func (a Address) AddrPort() netip.AddrPort {
	switch rest := a.rest(); rest.kind {
	case ipv4:
		var four [4]byte
		binary.BigEndian.PutUint32(four[:], uint32(a.bits>>16))
		return netip.AddrPortFrom(netip.AddrFrom4(four), rest.port)
	case ipv6:
		var all [16]byte
		binary.BigEndian.PutUint64(all[:8], rest.network)
		binary.BigEndian.PutUint64(all[8:], a.bits)
		return netip.AddrPortFrom(netip.AddrFrom16(all).WithZone(rest.text), rest.port)
	}
	return netip.AddrPort{}
}

// Host returns the IP address as text, the host name or the path.
func (a Address) Host() string {
	if ap := a.AddrPort(); ap.IsValid() {
		return ap.Addr().String()
	}
	return a.rest().text
}

// Port returns the port, which is 0 for a unix socket.
func (a Address) Port() uint16 { return a.rest().port }

// WithPort returns a at another port. A unix socket stays as it is.
func (a Address) WithPort(port uint16) Address {
	switch rest := a.rest(); rest.kind {
	case ipv4:
		a.bits = a.bits>>16<<16 | uint64(port)
	case ipv6, named:
		rest.port = port
		a.shared = unique.Make(rest)
	}
	return a
}

// Network returns "tcp" or "unix".
func (a Address) Network() string {
	if a.IsUnix() {
		return "unix"
	}
	return "tcp"
}

// String returns the address as a dialer takes it and as Envoy writes it: "10.0.0.1:80", "[::1]:80" or a path.
func (a Address) String() string {
	switch a.rest().kind {
	case ipv4, ipv6:
		return a.AddrPort().String()
	case named:
		return net.JoinHostPort(a.rest().text, strconv.Itoa(int(a.Port())))
	}
	return a.rest().text
}
