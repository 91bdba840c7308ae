package upstream

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"testing"
)

func TestOwnDialerKeepsTheSourceAddressOrFails(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127/8")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	for _, heeds := range []bool{true, false} {
		r := newRig(t, ManagerOptions{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			d := DialerFrom(ctx)
			wantEqual(t, "keepalive", d.KeepAliveConfig.Enable, true)
			if !heeds {
				d = new(net.Dialer)
			}
			return d.DialContext(ctx, network, address)
		}})
		r.serve("red", static(at(listener.Addr().String())),
			"upstream_bind_config: {source_address: {address: 127.0.0.9, port_value: 0}}, upstream_connection_options: {tcp_keepalive: {}}")
		conn, err := r.Cluster("red").Dial(t.Context())
		if heeds {
			must(t, err)
			wantEqual(t, "source", conn.LocalAddr().(*net.TCPAddr).IP.String(), "127.0.0.9")
			conn.Close()
		} else if !errors.Is(err, ErrConnect) || !strings.Contains(err.Error(), "DialerFrom") {
			t.Errorf("a connection from another source gave %v", err)
		}
	}
}
