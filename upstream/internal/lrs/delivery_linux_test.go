package lrs

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/internal/test/bubble"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReportOnASilentlyDeadPathIsNotDelivered(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer near.Close()
	far, err := listener.AcceptTCP()
	must(t, err)
	defer far.Close()
	report := func(socket *tcp.Receipts, text string) error {
		return deliver(t.Context(), socket, len(text), func() error {
			_, err := io.WriteString(socket, text)
			return err
		})
	}
	must(t, report(tcp.WithReceipts(near), "first"))
	_, err = io.ReadFull(far, make([]byte, len("first")))
	must(t, err)

	raw, err := far.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { // this socket now drops every packet
		drop := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		must(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &drop))
	}))
	ended := errors.New("the stream has ended")
	bubble.Test(t, func(t *testing.T) {
		socket := tcp.WithReceipts(near)
		write := func() error {
			_, err := io.WriteString(socket, "second")
			return err
		}
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(ended)
		if err := deliver(ctx, socket, len("second"), write); !errors.Is(err, ended) {
			t.Errorf("on a stream that ends, the result is %v", err)
		}
		if err := deliver(t.Context(), socket, len("second"), write); !errors.Is(err, errStalled) {
			t.Errorf("on a stream that stays, the result is %v", err)
		}
	})

	// The path comes back, and must not bring what will be reported again.
	must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)) }))
	_, err = io.WriteString(far, "order")
	must(t, err)
	if got, err := io.ReadAll(far); len(got) > 0 || !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the server read %q, and then %v", got, err)
	}
}
