package http1

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	headLimit = 1000
	ok        = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// server is the far end of a connection, whose every word the test gives.
type server struct {
	net.Conn
	mu      sync.Mutex
	packets []string
	hungUp  bool
}

func newServer(t *testing.T) (near net.Conn, s *server) {
	near, far := net.Pipe()
	s = &server{Conn: far}
	t.Cleanup(func() { far.Close() })
	go func() {
		for buffer := make([]byte, 64<<10); ; {
			n, err := far.Read(buffer)
			s.mu.Lock()
			s.packets, s.hungUp = append(s.packets, string(buffer[:n])), err != nil
			s.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return near, s
}

// say sends text, and lets the client do all that it can with it.
func (s *server) say(text string) {
	synctest.Wait()
	if text != "" {
		go func() { _, _ = io.WriteString(s, text) }()
	}
	synctest.Wait()
}

func (s *server) heard() (packets []string, hungUp bool) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packets, s.hungUp
}

// body returns what has come after the first request's head.
func (s *server) body() string {
	packets, _ := s.heard()
	_, body, _ := strings.Cut(strings.Join(packets, ""), "\r\n\r\n")
	return body
}

type rig struct {
	*testing.T
	*server
	conn *Conn
}

func run(t *testing.T, name string, f func(r rig)) {
	t.Run(name, func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) {
			near, s := newServer(t)
			f(rig{t, s, New(near, headLimit)})
		})
	})
}

func request(ctx context.Context, method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://shop.test/", body)
	if err != nil {
		panic(err)
	}
	return req
}

// start begins a round trip, and returns a function that waits for its result.
func start(client http.RoundTripper, req *http.Request) func() (*http.Response, error) {
	var resp *http.Response
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		resp, err = client.RoundTrip(req)
	}()
	synctest.Wait()
	return func() (*http.Response, error) {
		<-done
		return resp, err
	}
}

// answer makes a round trip in which the server says text.
func (r rig) answer(req *http.Request, text string) *http.Response {
	r.Helper()
	result := start(r.conn, req)
	r.say(text)
	return r.must(result())
}

func (r rig) must(resp *http.Response, err error) *http.Response {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
	return resp
}

func (r rig) wantBody(resp *http.Response, want string) {
	r.Helper()
	got, err := io.ReadAll(resp.Body)
	if err != nil {
		r.Fatal(err)
	}
	same(r.T, "the response's body", string(got), want)
}

// wantKept checks that the connection serves another request, or else that it is closed and sends none.
func (r rig) wantKept(kept bool) {
	r.Helper()
	_, hungUp := r.heard()
	same(r.T, "idle, and hung up", [2]bool{r.conn.Idle(), hungUp}, [2]bool{kept, !kept})
	if kept {
		r.wantBody(r.answer(request(r.Context(), "GET", nil), ok), "ok")
	} else if _, err := r.conn.RoundTrip(request(r.Context(), "GET", nil)); err != ErrUnusable { //nolint:errorlint // it comes bare
		r.Errorf("a closed connection gave %v", err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// source is a request's body that counts how often it is closed.
type source struct {
	io.Reader
	closes int
}

func (s *source) Close() error {
	s.closes++
	return nil
}

func firstLine(r io.Reader) string {
	line, _ := bufio.NewReader(r).ReadString('\n')
	return line
}
