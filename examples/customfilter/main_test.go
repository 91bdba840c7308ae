package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type socket struct{ net.Listener }

func (socket) Listen() error { return nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSwitchboard(t *testing.T) {
	front, backend := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	defer backend.Close()
	go func() {
		if conn, err := backend.Accept(); err == nil {
			fmt.Fprintf(conn, "you said %q", must(io.ReadAll(conn)))
			conn.Close()
		}
	}()
	srv := must(server.New(must(server.LoadBootstrap("envoy.yaml")), server.Options{
		Filters: filters,
		Bind:    func(_, _ string) (lds.Socket, error) { return socket{front}, nil },
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, backend.Addr().String())
		},
	}))
	defer srv.Close()
	if err := srv.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	for say, want := range map[string]string{
		"WHERE web\n":     "127.0.0.1:8080\n",
		"CALL web\nhello": `you said "hello"`,
		"CALL mail\n":     "ERROR say WHERE or CALL, and the name of a service\n",
	} {
		conn := must(net.Dial("tcp", front.Addr().String()))
		fmt.Fprint(conn, say)
		_ = conn.(*net.TCPConn).CloseWrite()
		if got, err := io.ReadAll(conn); string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", say, got, err, want)
		}
		conn.Close()
	}
}
