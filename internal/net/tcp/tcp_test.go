package tcp

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestKeepAlive(t *testing.T) {
	n := wrapperspb.UInt32
	for cfg, want := range map[*corev3.TcpKeepalive]*net.KeepAliveConfig{
		nil:                           nil,
		{KeepaliveTime: n(7)}:         {Enable: true, Idle: 7 * time.Second, Interval: -time.Second, Count: -1},
		{KeepaliveProbes: n(1 << 31)}: {Enable: true, Idle: -time.Second, Interval: -time.Second, Count: 127},
		{KeepaliveTime: n(7), KeepaliveInterval: n(0)}: {Idle: -1, Interval: -1, Count: -1},
	} {
		if diff := cmp.Diff(want, KeepAlive(cfg)); diff != "" {
			t.Errorf("%v: %s", cfg, diff)
		}
	}
}

type wrapper struct {
	net.Conn
	closed bool
}

func (w *wrapper) NetConn() net.Conn { return w.Conn }

func (w *wrapper) Close() error {
	w.closed = true
	return w.Conn.Close()
}

func TestAbortResetsThroughWrappers(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	client, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	server, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	outer := &wrapper{Conn: &wrapper{Conn: server}}
	Abort(outer)
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) || !outer.closed {
		t.Errorf("the client read %v, and the wrapper is closed: %v", err, outer.closed)
	}
}
