package http2

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

// recorded returns the bytes that a script writes.
func recorded(script func(*peer)) []byte {
	var wire bytes.Buffer
	p := &peer{Framer: h2.NewFramer(&wire, nil)}
	p.encoder = hpack.NewEncoder(&p.encoded)
	script(p)
	return wire.Bytes()
}

func controlFrames(p *peer) {
	p.set(h2.SettingInitialWindowSize, 1)
	_ = p.WriteWindowUpdate(1, 9)
	_ = p.WritePing(false, [8]byte{})
	_ = p.WriteRSTStream(3, h2.ErrCodeCancel)
	_ = p.WriteGoAway(1, h2.ErrCodeNo, nil)
}

// checkMessage fails if a message would be ambiguous in HTTP/1.1, or if a complete body belies its length.
func checkMessage(t *testing.T, h http.Header, length int64, body io.Reader) {
	for name, values := range h {
		if !httpio.ValidName(name) || !httpio.ValidValue(strings.Join(values, "")) || name == "Transfer-Encoding" {
			t.Errorf("the field %q: %q is accepted", name, values)
		}
	}
	if n, err := io.Copy(io.Discard, body); err == nil && length >= 0 && n != length {
		t.Errorf("a body of %d bytes is accepted as one of %d", n, length)
	}
}

// No bytes may crash a server, hang it, or leave it with a stream.
func FuzzServer(f *testing.F) {
	f.Add(recorded(func(p *peer) { p.get(1, "cookie=a", "cookie=b"); p.post(3); controlFrames(p) }))
	f.Add(recorded(func(p *peer) { p.post(1, "content-length=2"); p.send(1, false, "hi"); p.headers(1, true, "a=b") }))
	f.Add(recorded(func(p *peer) { p.headers(1, false, head("CONNECT", ":protocol=websocket")...); p.send(1, true, "x") }))
	f.Fuzz(func(t *testing.T, wire []byte) {
		bubble.Test(t, func(t *testing.T) {
			p, c, result := playClient(t, "allow_connect: true", func(s httpio.ServerStream) {
				if r := s.Request(); r.Refusal == nil {
					if !httpio.ValidName(r.Method) || !httpio.ValidTarget(r.RequestURI) || !httpio.ValidHost(r.Host) {
						t.Errorf("%q %q for %q is accepted", r.Method, r.RequestURI, r.Host)
					}
					checkMessage(t, r.Header, r.ContentLength, r.Body)
				}
				_ = s.WriteHead(http.StatusOK, nil, false)
				_, _ = s.Write(make([]byte, 100))
				_ = s.End(nil)
			})
			_, _ = p.socket.Write(wire)
			synctest.Wait()
			p.socket.Close()
			<-result //nolint:errcheck // only its end matters
			equal(t, []int64{int64(len(c.streams)), c.growth}, []int64{0, int64(c.options.connectionWindow)})
		})
	})
}

func FuzzClient(f *testing.F) {
	f.Add(recorded(func(p *peer) { p.headers(1, false, ":status=103"); p.headers(1, true, ":status=200"); controlFrames(p) }))
	f.Add(recorded(func(p *peer) {
		p.headers(3, false, ":status=200", "content-length=2")
		_ = p.WriteDataPadded(3, false, []byte("hi"), []byte{0})
		p.headers(3, true, "a=b")
	}))
	f.Fuzz(func(t *testing.T, wire []byte) {
		bubble.Test(t, func(t *testing.T) {
			p, c, o := playServer(t, "")
			upload, _ := io.Pipe()
			for _, body := range []io.Reader{nil, upload} {
				go func() {
					resp, err := c.RoundTrip(request(t, "POST", "/", body))
					if err == nil {
						checkMessage(t, resp.Header, resp.ContentLength, resp.Body)
					} else if k := kind(err); k == "" || strings.Contains(k, ", ") {
						t.Errorf("%v is not of one kind", err)
					}
				}()
				synctest.Wait()
			}
			_, _ = p.socket.Write(wire)
			synctest.Wait()
			p.socket.Close()
			<-o.closed //nolint:errcheck // only its end matters
			synctest.Wait()
			equal(t, len(c.streams), 0)
		})
	})
}

// A request that both servers accept means the same to both.
func FuzzAgainstNetHTTP(f *testing.F) {
	f.Add("POST", "/a?b", "shop:80", "cookie", "a=1", "hi")
	f.Add("OPTIONS", "*", "[::1]", "content-length", "2", "hi")
	f.Fuzz(func(t *testing.T, method, path, host, name, value, body string) {
		if strings.Contains(name, "=") || len(body) > maxFrameLen || method == "CONNECT" ||
			name == "expect" || name == "trailer" || name == "host" { // one of the two rewrites these
			t.Skip()
		}
		bubble.Test(t, func(t *testing.T) {
			ours, theirs := make(chan []any, 1), make(chan []any, 1)
			note := func(into chan []any, r *http.Request) {
				if got, err := io.ReadAll(r.Body); err == nil {
					into <- []any{r.Method, r.RequestURI, r.Host, r.Header, string(got)}
				}
			}
			p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
				if r := s.Request(); r.Refusal == nil {
					note(ours, &r.Request)
				}
			})
			near, far := net.Pipe()
			server := &http.Server{Protocols: cleartext(), DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0),
				Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { note(theirs, r) })}
			ln := &oneConn{conn: far, closed: make(chan struct{})}
			go func() { _ = server.Serve(ln) }()
			defer server.Close()
			other := newPeer(t, near, 0)
			_, _ = io.WriteString(near, h2.ClientPreface)
			other.greet()

			for _, p := range []*peer{p, other} {
				p.headers(1, false, ":method="+method, ":scheme=http", ":authority="+host, ":path="+path, name+"="+value, "cookie=z")
				p.send(1, true, body)
			}
			synctest.Wait()
			if len(ours) == 1 && len(theirs) == 1 {
				equal(t, <-ours, <-theirs)
			} else if body == "hi" && value == "a=1" && name == "cookie" && method == "POST" && path == "/a?b" && host == "shop:80" {
				t.Error("a plain request is refused")
			}
		})
	})
}

// oneConn is a listener that has one connection.
type oneConn struct {
	conn   net.Conn
	closed chan struct{}
}

func (l *oneConn) Addr() net.Addr { return new(net.TCPAddr) }
func (l *oneConn) Close() error   { close(l.closed); return nil }

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}
