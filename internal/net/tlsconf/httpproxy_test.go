package tlsconf

import (
	"io"
	"strings"
	"testing"
)

// scriptedProxy has one reply to give.
type scriptedProxy struct {
	*strings.Reader
	io.Writer
}

func TestProxysReplyIsReadToItsEndAndNoFurther(t *testing.T) {
	for reply, want := range map[string]int{
		"HTTP/1.1 200 OK\r\n\r\n":                                         200,
		"HTTP/1.0 200 Connection established\n\n":                         200,
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\nA: b\r\n\r\n":    204,
		"HTTP/1.1 407 Who\r\nContent-Length: 5\r\n\r\n":                   407,
		"SSH-2.0\r\n\r\n":                                                 0,
		"HTTP/1.1 200 OK\r\n":                                             0,
		"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("b", 9000) + "\r\n\r\n": 0,
	} {
		proxy := scriptedProxy{strings.NewReader(reply + "hello"), io.Discard}
		got, err := connectStatus(proxy, "web.test:443")
		if got != want || (err == nil) != (want != 0) || err == nil && proxy.Len() != len("hello") {
			t.Errorf("%.40q: got %d and %v, with %d bytes left", reply, got, err, proxy.Len())
		}
	}
}

func FuzzConnectReply(f *testing.F) {
	f.Add("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\nhello")
	f.Fuzz(func(t *testing.T, reply string) {
		proxy := scriptedProxy{strings.NewReader(reply), io.Discard}
		status, err := connectStatus(proxy, "web.test:443")
		read := reply[:len(reply)-proxy.Len()]
		if len(read) > maxConnectReply || err == nil && (status < 200 || !strings.HasSuffix(read, "\n")) {
			t.Errorf("status %d after %q", status, read)
		}
	})
}
