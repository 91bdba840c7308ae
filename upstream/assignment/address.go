package assignment

import (
	"net"
	"net/netip"
	"strconv"
	"unique"
)

// Address is an IP address and port, a unix socket, or a host name and port. It is comparable, so it can key a map,
// and it never points into an assignment's bytes.
type Address struct {
	ip   [16]byte
	text unique.Handle[string] // the path, the host name or an IPv6 zone
	port uint16
	kind addressKind
}

type addressKind uint16

const (
	ipv4 addressKind = iota + 1
	ipv6
	unix
	named
)

// IPAddress returns the address of an IP socket.
func IPAddress(ap netip.AddrPort) Address {
	ip := ap.Addr()
	a := Address{ip: ip.As16(), port: ap.Port(), kind: ipv6}
	if ip.Is4() {
		a.kind = ipv4
	} else if zone := ip.Zone(); zone != "" {
		a.text = unique.Make(zone)
	}
	return a
}

// UnixAddress returns the address of a unix socket. A path that starts with @ is abstract.
func UnixAddress(path string) Address { return Address{text: unique.Make(path), kind: unix} }

// NamedAddress returns an address that has yet to be resolved.
func NamedAddress(host string, port uint16) Address {
	return Address{text: unique.Make(host), port: port, kind: named}
}

// IsZero reports whether a is no address at all.
func (a Address) IsZero() bool { return a.kind == 0 }

// IsUnix reports whether a is a unix socket.
func (a Address) IsUnix() bool { return a.kind == unix }

// IsName reports whether a is a host name.
func (a Address) IsName() bool { return a.kind == named }

// AddrPort returns the IP address and port. The result is not valid for a unix socket or a host name.
func (a Address) AddrPort() netip.AddrPort {
	switch a.kind {
	case ipv4:
		return netip.AddrPortFrom(netip.AddrFrom16(a.ip).Unmap(), a.port)
	case ipv6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.ip).WithZone(a.textValue()), a.port)
	}
	return netip.AddrPort{}
}

func (a Address) textValue() string {
	if a.text == (unique.Handle[string]{}) {
		return ""
	}
	return a.text.Value()
}

// Host returns the IP address as text, the host name or the path.
func (a Address) Host() string {
	if ap := a.AddrPort(); ap.IsValid() {
		return ap.Addr().String()
	}
	return a.textValue()
}

// Port returns the port, which is 0 for a unix socket.
func (a Address) Port() uint16 { return a.port }

// WithPort returns a at another port. A unix socket stays as it is.
func (a Address) WithPort(port uint16) Address {
	if !a.IsUnix() {
		a.port = port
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
	switch a.kind {
	case ipv4, ipv6:
		return a.AddrPort().String()
	case named:
		return net.JoinHostPort(a.textValue(), strconv.Itoa(int(a.port)))
	}
	return a.textValue()
}
