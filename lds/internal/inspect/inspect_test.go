package inspect

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// wire is a connection that reads from and writes to what it is given.
type wire struct {
	net.Conn
	in  io.Reader
	out io.Writer
}

func (w wire) Read(p []byte) (int, error)  { return w.in.Read(p) }
func (w wire) Write(p []byte) (int, error) { return w.out.Write(p) }

func clientHello(config *tls.Config) []byte {
	var sent bytes.Buffer
	_ = tls.Client(wire{in: new(bytes.Buffer), out: &sent}, config).Handshake()
	return sent.Bytes()
}

// fragment splits one TLS record into many.
func fragment(record []byte, size int) (records []byte) {
	for part := range slices.Chunk(record[5:], size) {
		records = slices.Concat(records, record[:3], []byte{byte(len(part) >> 8), byte(len(part))}, part)
	}
	return records
}

func TestTLS(t *testing.T) {
	want := Hello{TLS: true, ServerName: "web.test", Protocols: []string{"istio", "h2"}}
	whole := clientHello(&tls.Config{ServerName: "Web.Test", NextProtos: want.Protocols})
	for _, data := range [][]byte{whole, fragment(whole, 3)} {
		for n := 0; n < len(data); n += 1 + n/8 {
			if _, decided := TLS(data[:n]); decided {
				t.Fatalf("decided after %d of %d bytes", n, len(data))
			}
		}
		if got, decided := TLS(append(data, "early data"...)); !decided || !cmp.Equal(got, want) {
			t.Errorf("got %+v, %v", got, decided)
		}
	}
	dotted := bytes.Replace(whole, []byte("Web.Test"), []byte("web.tes."), 1)
	if got, _ := TLS(dotted); !got.TLS || got.ServerName != "web.tes." {
		t.Errorf("a name with a final dot: got %+v", got)
	}
	for _, data := range []string{"G", "\x16\x03\x01\x00\x04\x01\x00\x00\x00", "\x16\x03\x01\xff\xff"} {
		if got, decided := TLS([]byte(data)); got.TLS || !decided {
			t.Errorf("%q: got %+v, %v", data, got, decided)
		}
	}
}

// FuzzTLS requires the inspector to agree with crypto/tls on each hello that it takes in well-formed records.
func FuzzTLS(f *testing.F) {
	old := clientHello(&tls.Config{ServerName: "web.test", NextProtos: []string{"h2"}, MaxVersion: tls.VersionTLS12})
	for _, seed := range [][]byte{old, old[:50], fragment(old, 7), clientHello(&tls.Config{InsecureSkipVerify: true}), []byte("GET /")} {
		f.Add(seed, uint16(40))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint16) {
		var want Hello
		_ = tls.Server(wire{in: iotest.OneByteReader(bytes.NewReader(data)), out: io.Discard}, &tls.Config{
			GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
				want = Hello{true, strings.ToLower(h.ServerName), h.SupportedProtos}
				return nil, io.EOF
			},
		}).Handshake()
		got, _ := TLS(data)
		oneRecord := len(data) > 5 && data[0] == handshakeRecord && data[1] == 3 && len(data) == 5+int(data[3])<<8+int(data[4])
		if want.TLS && (got.TLS || oneRecord) && !cmp.Equal(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if early, decided := TLS(data[:min(int(cut), len(data))]); decided && !cmp.Equal(early, got) {
			t.Fatalf("got %+v from %d bytes, and then %+v", early, cut, got)
		}
	})
}

var httpCases = map[string]string{
	"GET / HTTP/1.1\r\n": "http/1.1", "PROPFIND http://a/b?c HTTP/1.0\n": "http/1.0", prefaces[0]: "h2c",
	"": "?", "P": "?", "GET /a": "?", "GET / HTTP/1.1\r": "?", "PRI * HTTP/2.0\r\n": "?",
	"PING": "", "\x16": "", "\r\n": "", "GET key\r\n": "", "GET  HTTP/1.1\r\n": "", "OPTIONS * RTSP/1.0\r\n": "", "GET / HTTP/2.0\r\n": "",
}

func TestHTTP(t *testing.T) {
	for data, want := range httpCases {
		if got, decided := HTTP([]byte(data)); got != strings.Trim(want, "?") || decided == (want == "?") {
			t.Errorf("%q: got %q, %v; want %q", data, got, decided, want)
		}
	}
}

func FuzzHTTP(f *testing.F) {
	for data := range httpCases {
		f.Add([]byte(data+"Host: a\r\n\r\n"), uint8(5))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint8) {
		got, decided := HTTP(data)
		if early, ok := HTTP(data[:min(int(cut), len(data))]); ok && (early != got || !decided) {
			t.Fatalf("got %q from %d bytes, and then %q, %v", early, cut, got, decided)
		}
		line, _, whole := bytes.Cut(data, []byte("\n"))
		if whole && !decided && !strings.HasPrefix(prefaces[0], string(data)) {
			t.Fatal("undecided after a whole line")
		}
		if got == "h2c" || !whole {
			return
		}
		// The inspector leaves the target to the filter, so net/http sees a plain one when the inspector has said yes.
		if fields := bytes.Split(line, []byte(" ")); got != "" && len(fields) == 3 {
			line = slices.Concat(fields[0], []byte(" / "), fields[2])
		}
		want := ""
		req, err := http.ReadRequest(bufio.NewReader(strings.NewReader(string(line) + "\n\r\n")))
		if err == nil && slices.Contains(methods, req.Method+" ") && req.RequestURI != "" && req.ProtoMajor == 1 && req.ProtoMinor <= 1 {
			want = strings.ToLower(req.Proto)
		}
		if got != want {
			t.Fatalf("got %q, but net/http reads %q (%v)", got, want, err)
		}
	})
}

// eachKind runs a test on a TCP connection, a unix one, and one that cannot peek.
func eachKind(t *testing.T, test func(t *testing.T, client, server net.Conn)) {
	for _, kind := range []string{"tcp", "unix", "other"} {
		t.Run(kind, func(t *testing.T) {
			network, address := "tcp", "127.0.0.1:0"
			if kind == "unix" {
				dir, _ := os.MkdirTemp("", "peek") // t.TempDir can be too long for a socket
				defer os.RemoveAll(dir)
				network, address = kind, filepath.Join(dir, "s")
			}
			ln, err := net.Listen(network, address)
			if err != nil {
				t.Fatal(err)
			}
			defer ln.Close()
			client, err := net.Dial(network, ln.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			server, err := ln.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			_ = server.SetDeadline(time.Now().Add(time.Minute))
			if kind == "other" {
				server = struct{ net.Conn }{server}
			}
			test(t, client, server)
		})
	}
}

func finish(client net.Conn) { _ = client.(interface{ CloseWrite() error }).CloseWrite() }

func TestPeekLeavesEveryByte(t *testing.T) {
	eachKind(t, func(t *testing.T, client, server net.Conn) {
		part, sent := bytes.Repeat([]byte("abc"), 1000), 1
		_, _ = client.Write(part)
		conn, err := Peek(server, 16<<10, func(data []byte) bool {
			if len(data) == sent*len(part) && sent < 4 { // each part is sent only once the last has been seen
				sent++
				go client.Write(part) //nolint:errcheck // the comparison below would fail
			}
			return len(data) == 4*len(part)
		})
		if _, kernel := server.(interface{ CloseRead() error }); err != nil || kernel && conn != server {
			t.Fatalf("got a %T, %v", conn, err)
		}
		if conn, err = Peek(conn, 100, func([]byte) bool { return false }); !errors.Is(err, ErrTooLong) {
			t.Fatalf("got %v past the limit", err)
		}
		finish(client)
		if got, err := io.ReadAll(conn); !bytes.Equal(got, bytes.Repeat(part, 4)) {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
	})
}

func TestPeekSeesTheEndBehindUnreadBytes(t *testing.T) {
	eachKind(t, func(t *testing.T, client, server net.Conn) {
		_, _ = client.Write([]byte("GE"))
		_, err := Peek(server, 100, func([]byte) bool { go finish(client); return false })
		if !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestPeekObeysTheDeadline(t *testing.T) {
	eachKind(t, func(t *testing.T, client, server net.Conn) {
		_, _ = client.Write([]byte("GE"))
		calls := 0
		conn, err := Peek(server, 100, func([]byte) bool {
			if calls++; calls == 1 {
				_ = server.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
			}
			return false
		})
		if !errors.Is(err, os.ErrDeadlineExceeded) || calls > 3 {
			t.Fatalf("got %v after %d looks", err, calls)
		}
		_ = conn.SetReadDeadline(time.Time{})
		finish(client)
		if got, _ := io.ReadAll(conn); string(got) != "GE" {
			t.Errorf("read %q", got)
		}
	})
}
