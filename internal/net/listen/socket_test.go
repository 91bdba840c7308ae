package listen

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/config"
)

func at(address string) Spec { return Spec{Address: Address{IP: netip.MustParseAddrPort(address)}} }

func bound(t *testing.T, spec Spec, siblings ...*Socket) *Socket {
	t.Helper()
	s, err := Bind(spec, siblings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// connect has the socket listen, and returns its end of a connection.
func connect(t *testing.T, s *Socket) net.Conn {
	t.Helper()
	if s.listener == nil {
		if err := s.Listen(); err != nil {
			t.Fatal(err)
		}
	}
	client, err := net.Dial(s.spec.Network(), s.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	server, err := s.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close(); client.Close() })
	return server
}

func TestBoundSocketHoldsItsPortAndRefuses(t *testing.T) {
	s := bound(t, at("127.0.0.1:0"))
	address := s.Addr().String()
	if runtime.GOOS == "linux" { // macOS leaves the attempt unanswered
		if _, err := net.Dial("tcp", address); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("dialling before Listen: %v", err)
		}
	}
	if ln, err := net.Listen("tcp", address); err == nil {
		ln.Close()
		t.Error("another program took the port")
	}
	connect(t, s)
	if _, err := Bind(at(address), nil); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("binding a port that is in use: %v", err)
	}
	s.Close()
	connect(t, bound(t, at(address))) // though the first connection is still open
}

func TestSiblingsShareAPort(t *testing.T) {
	first := bound(t, at("127.0.0.1:0"))
	connect(t, first)
	spec := at(first.Addr().String())
	spec.AddOptions([]*corev3.SocketOption{
		{Level: unix.IPPROTO_TCP, Name: unix.TCP_KEEPINTVL, Value: &corev3.SocketOption_IntValue{IntValue: 77}},
	}, config.NewReport())
	if spec.SameSocket(at(first.Addr().String())) {
		t.Error("other options need another socket")
	}
	second := bound(t, spec, first)
	if err := second.Listen(); err != nil {
		t.Fatal(err)
	}
	first.Close()
	var interval int
	err := control(connect(t, second).(*net.TCPConn), func(fd int) (err error) {
		interval, err = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)
		return err
	})
	if interval != 77 {
		t.Errorf("the connection's keepalive interval is %d, %v", interval, err)
	}
}

func TestOverlaps(t *testing.T) {
	dual := at("[::]:80")
	dual.DualStack = true
	for _, c := range []struct {
		a, b Spec
		want bool
	}{
		{at("0.0.0.0:80"), at("127.0.0.1:80"), true},
		{at("0.0.0.0:80"), at("127.0.0.1:81"), false},
		{at("0.0.0.0:80"), at("[::]:80"), false},
		{at("127.0.0.1:80"), dual, true},
		{at("127.0.0.1:80"), at("127.0.0.2:80"), false},
		{at("127.0.0.1:0"), at("127.0.0.1:0"), false},
	} {
		if c.a.Overlaps(c.b) != c.want || c.b.Overlaps(c.a) != c.want {
			t.Errorf("%s and %s: want %v", c.a, c.b, c.want)
		}
	}
}

func TestUnixSocketFile(t *testing.T) {
	dir, _ := os.MkdirTemp("", "listen") // t.TempDir can be too long for a socket
	defer os.RemoveAll(dir)
	spec := Spec{Address: Address{Path: filepath.Join(dir, "s")}, Mode: 0o600}

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: spec.Path})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Bind(spec, nil); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("binding a live socket's path: %v", err)
	}
	other.SetUnlinkOnClose(false)
	other.Close()

	s := bound(t, spec) // in place of the stale file
	connect(t, s)
	if info, err := os.Stat(spec.Path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	s.Close()
	if err := os.WriteFile(spec.Path, []byte("precious"), 0o600); err != nil {
		t.Fatal("the socket's file was left behind:", err)
	}
	_, err = Bind(spec, nil)
	if text, _ := os.ReadFile(spec.Path); err == nil || string(text) != "precious" {
		t.Errorf("binding over a regular file: %v, and it holds %q", err, text)
	}
}

func TestOriginalDstOfADirectConnection(t *testing.T) {
	conn := connect(t, bound(t, at("127.0.0.1:0")))
	if dst := OriginalDst(conn.(*net.TCPConn)); dst.IsValid() && dst != IPOf(conn.LocalAddr()) {
		t.Errorf("got %s for a connection to %s", dst, conn.LocalAddr())
	}
}
