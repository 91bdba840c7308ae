package main

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/hearth/hearth/internal/test/testcert"
)

// backend echoes request bodies: over HTTP/1.1 on one port, and over HTTP/2 with mutual TLS on another.
type backend struct {
	server  http.Server
	ports   ports
	open    atomic.Int64 // connections
	leaving atomic.Bool  // each response then ends its connection, by "Connection: close" or GOAWAY
}

func newBackend(ca *testcert.Cert) (*backend, error) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	secure, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		plain.Close()
		return nil, err
	}
	b := &backend{ports: ports{plain.Addr().(*net.TCPAddr).Port, secure.Addr().(*net.TCPAddr).Port}}
	b.server.Handler, b.server.ErrorLog = b, log.New(io.Discard, "", 0)
	b.server.TLSConfig = &tls.Config{
		Certificates: []tls.Certificate{ca.Issue("backend.test").TLS()}, NextProtos: []string{"h2"},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(),
	}
	b.server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			b.open.Add(1)
		case http.StateClosed:
			b.open.Add(-1)
		}
	}
	// Both end when the server is closed.
	go func() { _ = b.server.Serve(plain) }()
	go func() { _ = b.server.ServeTLS(secure, "", "") }()
	return b, nil
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if b.leaving.Load() {
		w.Header().Set("Connection", "close")
	}
	_, _ = w.Write(body) // the client checks what arrives
}
