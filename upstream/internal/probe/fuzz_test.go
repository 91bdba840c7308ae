package probe

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/upstream/extension"
)

// canned is a connection whose server needs no goroutine.
type canned struct {
	net.Conn
	io.Reader
}

func (c canned) Read(b []byte) (int, error)     { return c.Reader.Read(b) }
func (canned) Write(b []byte) (int, error)      { return len(b), nil }
func (canned) SetWriteDeadline(time.Time) error { return nil }
func (canned) Close() error                     { return nil }

const (
	okHTTP1 = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
	okHTTP2 = "\x00\x00\x00\x04\x00\x00\x00\x00\x00" + "\x00\x00\x01\x01\x05\x00\x00\x00\x01\x88" // SETTINGS, HEADERS
)

// FuzzReply checks that no answer makes a check hang or keep more than it should.
func FuzzReply(f *testing.F) {
	f.Add(okHTTP1)
	f.Add(okHTTP2)
	f.Fuzz(func(t *testing.T, answer string) {
		for _, exchange := range []func(*extension.Link, *request, string) (reply, error){exchangeHTTP1, exchangeHTTP2} {
			got, _ := exchange(&extension.Link{Conn: canned{Reader: strings.NewReader(answer)}}, &request{method: "GET", path: "/", keep: 8}, "h")
			if serving(got); len(got.body) > 8 {
				t.Errorf("kept %q", got.body)
			}
		}
	})
}

// FuzzBlocks checks that it does not matter where a TCP answer is cut.
func FuzzBlocks(f *testing.F) {
	f.Add([]byte("po"), []byte("ng"), []byte("xp"), []byte("ong"))
	f.Fuzz(func(t *testing.T, a, b, first, second []byte) {
		want, _ := blocks{a, b}.consume([]byte(string(first) + string(second)))
		missing, tail := blocks{a, b}.consume(first)
		if got, _ := missing.consume([]byte(string(tail) + string(second))); len(got) != len(want) {
			t.Errorf("%d blocks are missing, want %d", len(got), len(want))
		}
	})
}
