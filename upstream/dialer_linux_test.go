package upstream

import (
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/upstream/assignment"
)

func TestBoundSourceChoosesItsPortWhenItConnects(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	k := &connector{sources: &sourceAddresses{netip.MustParseAddrPort("127.0.0.1:0")}}
	conn, err := k.dialer(assignment.IPAddress(netip.MustParseAddrPort(listener.Addr().String()))).Dial("tcp", listener.Addr().String())
	must(t, err)
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	var delayed int
	must(t, raw.Control(func(fd uintptr) {
		delayed, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT)
	}))
	must(t, err)
	wantEqual(t, "IP_BIND_ADDRESS_NO_PORT", delayed, 1)
}
