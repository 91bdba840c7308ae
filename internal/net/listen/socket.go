package listen

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"
)

// Socket is a bound socket. Accept may run beside the other methods, which are for one goroutine.
type Socket struct {
	spec     Spec
	addr     net.Addr
	bound    *os.File     // until Listen: not every poller can watch a socket from before it listens
	listener net.Listener // from then on
	file     fs.FileInfo  // of a unix socket, to tell it from a successor at the same path
}

// Bind makes a socket that holds the address and refuses connections. It fails if another program has the address.
// The siblings are this server's own sockets whose addresses overlap it; the port is shared with them.
func Bind(spec Spec, siblings []*Socket) (*Socket, error) {
	s := &Socket{spec: spec}
	if err := s.bind(siblings); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) bind(siblings []*Socket) error {
	family, address, err := s.spec.sockaddr()
	if err != nil {
		return err
	}
	before, err := s.spec.beforeBind()
	if err != nil {
		return err
	}
	// SO_REUSEPORT is left off where it can be, because with it a clash with another proxy would go unnoticed.
	for _, sibling := range siblings {
		if err := sibling.SharePort(); err != nil {
			return err
		}
	}
	if len(siblings) > 0 || s.spec.ReusePort {
		before = append(before, reusePort)
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	s.bound = os.NewFile(uintptr(fd), s.spec.String())
	if err := setAll(fd, slices.Concat(before, s.spec.Options), corev3.SocketOption_STATE_PREBIND); err != nil {
		return err
	}
	if s.spec.isFile() {
		removeStale(s.spec.Path)
	}
	if err := unix.Bind(fd, address); err != nil {
		return os.NewSyscallError("bind", err)
	}
	if s.spec.isFile() {
		s.file, err = os.Lstat(s.spec.Path)
		if err != nil {
			return err
		}
	}
	if err := errors.Join(s.SetMode(s.spec.Mode), s.reuseAddress(fd, false), setAll(fd, s.spec.Options, corev3.SocketOption_STATE_BOUND)); err != nil {
		return err
	}
	named, err := net.FileListener(s.bound) // a copy, to have package net spell the address
	if err != nil {
		return err
	}
	s.addr = named.Addr()
	return named.Close()
}

// reuseAddress sets SO_REUSEADDR. It is on for bind and listen, so that old connections do not block the port, and
// off in between, because two sockets that both have it may be bound to one address.
func (s *Socket) reuseAddress(fd int, on bool) error {
	if s.spec.Path != "" {
		return nil
	}
	return flag(unix.SOL_SOCKET, unix.SO_REUSEADDR, on).set(fd)
}

func (s Spec) sockaddr() (family int, address unix.Sockaddr, err error) {
	ip, port := s.IP.Addr(), int(s.IP.Port())
	switch {
	case s.Path != "":
		return unix.AF_UNIX, &unix.SockaddrUnix{Name: s.Path}, nil
	case ip.Is4():
		return unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}, nil
	}
	zone, err := zoneIndex(ip)
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: uint32(zone)}, err
}

func zoneIndex(ip netip.Addr) (int, error) {
	if n, err := strconv.Atoi(ip.Zone()); err == nil || ip.Zone() == "" {
		return n, nil
	}
	device, err := net.InterfaceByName(ip.Zone())
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", ip.Zone(), err)
	}
	return device.Index, nil
}

func (s Spec) beforeBind() ([]Option, error) {
	if s.Path != "" {
		return nil, nil
	}
	options, err := s.foreignAddressOptions()
	if s.IP.Addr().Is6() {
		options = append(options, flag(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, !s.DualStack))
	}
	return append(options, flag(unix.SOL_SOCKET, unix.SO_REUSEADDR, true)), err
}

// removeStale deletes the socket file of a program that has gone. Anything else is left for bind to fail on.
func removeStale(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	// A datagram socket cannot connect to a live stream socket, and so does not disturb it; but the error differs.
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, unix.ECONNREFUSED) {
		os.Remove(path)
	}
}

// SetMode changes the permissions of a unix socket's file. Zero leaves them.
func (s *Socket) SetMode(mode fs.FileMode) error {
	if mode == 0 || s.file == nil {
		return nil
	}
	return os.Chmod(s.spec.Path, mode)
}

// Listen makes the socket take connections. Call it once, before Accept.
func (s *Socket) Listen() error {
	err := s.control(func(fd int) error {
		if err := s.reuseAddress(fd, true); err != nil {
			return err
		}
		if err := unix.Listen(fd, math.MaxUint16); err != nil { // the system lowers the backlog to its own limit
			return os.NewSyscallError("listen", err)
		}
		return setAll(fd, s.spec.Options, corev3.SocketOption_STATE_LISTENING)
	})
	if err == nil {
		s.listener, err = net.FileListener(s.bound)
	}
	if err == nil {
		s.bound.Close() // the listener has a copy
		s.bound = nil
	}
	return err
}

// Accept returns the next connection, a *net.TCPConn or *net.UnixConn.
func (s *Socket) Accept() (net.Conn, error) {
	conn, err := s.accept()
	if tcp, ok := conn.(*net.TCPConn); ok && len(s.spec.Options) > 0 {
		// The connection inherited the options, but package net then set its own keepalive. Those that only suit a
		// listening socket fail here, harmlessly.
		_ = control(tcp, func(fd int) error {
			for _, o := range s.spec.Options {
				_ = o.set(fd)
			}
			return nil
		})
	}
	return conn, err
}

// Addr is the bound address, with the port that the system chose.
func (s *Socket) Addr() net.Addr { return s.addr }

// Close frees the address, and ends a waiting Accept.
func (s *Socket) Close() error {
	if s.file != nil {
		if now, err := os.Lstat(s.spec.Path); err == nil && os.SameFile(now, s.file) {
			os.Remove(s.spec.Path)
		}
	}
	if s.listener == nil {
		return s.bound.Close()
	}
	return s.listener.Close()
}

func (s *Socket) control(f func(fd int) error) error {
	if s.listener == nil {
		return control(s.bound, f)
	}
	return control(s.listener.(syscall.Conn), f)
}

func control(socket syscall.Conn, f func(fd int) error) (result error) {
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { result = f(int(fd)) })
	}
	return errors.Join(err, result)
}
