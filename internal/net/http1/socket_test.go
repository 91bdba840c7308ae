package http1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth/hearth/internal/net/httpio"
)

func onSockets(t *testing.T, f func(t *testing.T, client, server net.Conn)) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", secure), func(t *testing.T) {
			client, server := sockets(t, secure)
			f(t, client, server)
		})
	}
}

func serve(t testing.TB, socket net.Conn, h handlerFunc) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = NewServerConn(socket, nil, new(Options), new(httpio.HeadTimeouts)).Serve(h)
	}()
	t.Cleanup(func() {
		socket.Close()
		<-done
	})
}

// drain reads a body as a proxy does.
func drain(body io.Reader, size int) ([]byte, error) {
	var all []byte
	for buf := make([]byte, size); ; {
		if b, ok := body.(httpio.Body); ok && !b.Ready() {
			b.Wait()
		}
		n, err := body.Read(buf)
		all = append(all, buf[:n]...)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
	}
}

func TestBodiesOfEverySizePassBothWays(t *testing.T) {
	onSockets(t, func(t *testing.T, client, server net.Conn) {
		serve(t, server, func(s httpio.ServerStream) {
			req := s.Request()
			piece, _ := strconv.Atoi(req.Header.Get("Piece"))
			body, _ := drain(req.Body, piece) // a failure shows in the echo
			_ = s.WriteHead(http.StatusOK, req.Header, false)
			for ; len(body) > 0; body = body[min(piece, len(body)):] {
				_, _ = s.Write(body[:min(piece, len(body))])
			}
			_ = s.End(nil)
		})
		conn := NewClientConn(client, new(observer), new(Options))
		defer conn.Close()
		random := rand.NewChaCha8([32]byte{})
		for _, size := range []int{1, bufferSize - 200, bufferSize, bufferSize + 1, 4 * bufferSize, 1<<20 + 1} {
			for _, piece := range []int{333, bufferSize, 100_000} {
				for _, length := range []int64{int64(size), -1} {
					want := make([]byte, size)
					_, _ = random.Read(want)
					req := request(t.Context(), "PUT", atHand{bytes.NewReader(want)})
					req.ContentLength, req.Header = length, http.Header{"Piece": {strconv.Itoa(piece)}, "Long": {strings.Repeat("x", piece/3)}}
					resp, err := conn.RoundTrip(req)
					must(t, err)
					if got, err := drain(resp.Body, piece); err != nil || !bytes.Equal(got, want) || resp.ContentLength != length {
						t.Fatalf("size %d, piece %d, length %d: got %d bytes of %d, and %v", size, piece, length, len(got), resp.ContentLength, err)
					}
				}
			}
		}
	})
}

// The next request can come before the connection's watcher has run.
func TestUnaskedBytesNeverAnswerTheNextRequest(t *testing.T) {
	for _, length := range []int{2, 4 * bufferSize, 4*bufferSize + 100} {
		onSockets(t, func(t *testing.T, client, server net.Conn) {
			written := make(chan struct{})
			go func() {
				defer close(written)
				firstLine(server)
				fmt.Fprintf(server, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s%s", length, strings.Repeat("x", length), ok)
			}()
			conn := NewClientConn(client, new(observer), new(Options))
			defer conn.Close()
			resp, err := conn.RoundTrip(request(t.Context(), "GET", nil))
			must(t, err)
			body, err := drain(resp.Body, 1<<20)
			must(t, err)
			same(t, "length", len(body), length)
			<-written
			if _, err := conn.RoundTrip(request(t.Context(), "GET", nil)); !errors.Is(err, httpio.ErrUnusable) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// The second request is sent from within a read, and is larger than the socket takes at once.
func TestAHeadThatDoesNotFitTheSocketArrivesWhole(t *testing.T) {
	onSockets(t, func(t *testing.T, client, server net.Conn) {
		const size = 8 << 20
		go func() {
			_ = NewServerConn(server, nil, &Options{MaxHeaderBytes: 2 * size}, new(httpio.HeadTimeouts)).Serve(handlerFunc(func(s httpio.ServerStream) {
				_ = s.WriteHead(http.StatusOK, http.Header{"Got": {fmt.Sprint(len(s.Request().Header.Get("Large")))}}, true)
			}))
		}()
		conn := NewClientConn(client, new(observer), new(Options))
		defer conn.Close()
		for _, n := range []int{1, size, 2} {
			req := request(t.Context(), "GET", nil)
			req.Header = http.Header{"Large": {strings.Repeat("x", n)}}
			resp, err := conn.RoundTrip(req)
			must(t, err)
			same(t, "length", resp.Header.Get("Got"), fmt.Sprint(n))
		}
	})
}

func TestAnUnframedResponseIsResetWhenAborted(t *testing.T) {
	onSockets(t, func(t *testing.T, client, server net.Conn) {
		fmt.Fprint(client, "GET / HTTP/1.0\r\nHost: a\r\n\r\n")
		_ = NewServerConn(server, nil, &Options{HTTP10: true}, new(httpio.HeadTimeouts)).Serve(handlerFunc(func(s httpio.ServerStream) {
			must(t, errors.Join(s.WriteHead(http.StatusOK, nil, false), s.Flush()))
		}))
		if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %v", err)
		}
	})
}

func TestShutdownServesARequestThatTheSystemHolds(t *testing.T) {
	onSockets(t, func(t *testing.T, client, server net.Conn) {
		conn, served := NewServerConn(server, nil, new(Options), new(httpio.HeadTimeouts)), 0
		fmt.Fprint(client, get)
		for !conn.socket.pending() {
			runtime.Gosched()
		}
		conn.Shutdown()
		must(t, conn.Serve(handlerFunc(func(httpio.ServerStream) { served++ })))
		same(t, "requests", served, 1)
	})
}

func BenchmarkExchange(b *testing.B) {
	client, server := sockets(b, false)
	header, body := http.Header{"Content-Length": {"1024"}, "Content-Type": {"text/plain"}}, make([]byte, 1024)
	serve(b, server, func(s httpio.ServerStream) {
		_ = s.WriteHead(http.StatusOK, header, false)
		_, _ = s.Write(body)
		_ = s.End(nil)
	})
	conn, req := NewClientConn(client, new(observer), new(Options)), request(b.Context(), "GET", nil)
	defer conn.Close()
	b.ReportAllocs()
	for b.Loop() {
		resp, err := conn.RoundTrip(req)
		must(b, err)
		_, err = io.Copy(io.Discard, resp.Body)
		must(b, err)
	}
}
