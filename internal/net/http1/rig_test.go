package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ok  = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
)

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { bubble.Test(t, f) })
}

// peer is the far end of a connection in a bubble, whose every word the test gives.
type peer struct {
	net.Conn
	mu      sync.Mutex
	packets []string
	hungUp  bool
}

func newPeer(t *testing.T) (near net.Conn, p *peer) {
	near, far := net.Pipe()
	p = &peer{Conn: far}
	t.Cleanup(func() { far.Close() })
	go func() {
		for buffer := make([]byte, 64<<10); ; {
			n, err := far.Read(buffer)
			p.mu.Lock()
			p.hungUp = err != nil
			if n > 0 {
				p.packets = append(p.packets, string(buffer[:n]))
			}
			p.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return near, p
}

// say sends text, and lets the codec do all that it can with it.
func (p *peer) say(text string) {
	synctest.Wait()
	if text != "" {
		go func() { _, _ = io.WriteString(p, text) }()
	}
	synctest.Wait()
}

func (p *peer) heard() (packets []string, hungUp bool) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.packets, p.hungUp
}

func (p *peer) text() string {
	packets, _ := p.heard()
	return strings.Join(packets, "")
}

// body returns what has come after the first head.
func (p *peer) body() string {
	_, body, _ := strings.Cut(p.text(), "\r\n\r\n")
	return body
}

// observer records what a client's connection reports.
type observer struct {
	mu            sync.Mutex
	read, written int
	causes        []error
}

func (o *observer) Transferred(read, written int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.read += read
	o.written += written
}

func (*observer) CapacityChanged() {}

func (o *observer) Closed(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.causes = append(o.causes, cause)
}

type handlerFunc func(httpio.ServerStream)

func (f handlerFunc) ServeStream(s httpio.ServerStream) { f(s) }

type watcherFunc func(error)

func (f watcherFunc) Aborted(cause error) { f(cause) }

func request(ctx context.Context, method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://shop.test/", body)
	if err != nil {
		panic(err)
	}
	return req
}

func firstLine(r io.Reader) string {
	line, _ := bufio.NewReader(r).ReadString('\n')
	return line
}

// script is a socket that gives its input in pieces of a size, and keeps its output.
type script struct {
	net.Conn // for the deadlines
	input    string
	piece    int
	output   strings.Builder
}

func newScript(input string, piece int) *script {
	conn, _ := net.Pipe()
	return &script{Conn: conn, input: input, piece: piece}
}

func (s *script) Read(p []byte) (int, error) {
	if s.input == "" {
		return 0, io.EOF
	}
	n := copy(p, s.input[:min(s.piece, len(s.input))])
	s.input = s.input[n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error) { return s.output.Write(p) }

// sockets returns both ends of a connection on loopback.
func sockets(t testing.TB, secure bool) (client, server net.Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	must(t, err)
	far, err := ln.Accept()
	must(t, err)
	t.Cleanup(func() {
		near.Close()
		far.Close()
	})
	if !secure {
		return near, far
	}
	ca := testcert.NewCA()
	c := tls.Client(near, &tls.Config{RootCAs: ca.Pool(), ServerName: "shop.test"})
	s := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{ca.Issue("shop.test").TLS()}})
	done := make(chan error)
	go func() { done <- s.Handshake() }()
	must(t, c.Handshake())
	must(t, <-done)
	return c, s
}
