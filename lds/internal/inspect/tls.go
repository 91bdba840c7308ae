package inspect

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
)

// Hello is what a client's first bytes say about TLS.
type Hello struct {
	TLS        bool     // they are a ClientHello
	ServerName string   // in lower case
	Protocols  []string // ALPN, in the client's order
}

const handshakeRecord = 22

var errSeen = errors.New("the ClientHello has been seen")

// TLS reads a ClientHello. It reports false if data is too short to tell.
//
// The parsing is that of crypto/tls, so a chain is chosen by the very name that a handshake would see.
func TLS(data []byte) (hello Hello, decided bool) {
	if len(data) > 0 && data[0] != handshakeRecord {
		return hello, true
	}
	client := &recording{data: data}
	// The handshake always fails, and how far it got is the answer.
	_ = tls.Server(client, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		hello = Hello{TLS: true, ServerName: strings.ToLower(h.ServerName), Protocols: h.SupportedProtos}
		return nil, errSeen
	}}).Handshake()
	return hello, !client.starved
}

// recording plays a client's bytes to a handshake, and drops the replies.
type recording struct {
	net.Conn // nil: a handshake only reads and writes
	data     []byte
	starved  bool
}

func (r *recording) Read(p []byte) (int, error) {
	if len(r.data) == 0 {
		r.starved = true
		return 0, io.EOF
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}

func (r *recording) Write(p []byte) (int, error) { return len(p), nil }
