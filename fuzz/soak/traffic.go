package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// client sends POSTs, one at a time, and never sends one twice. It leaves a connection when it is asked to.
type client struct {
	name          string
	address       string
	tls           *tls.Config // nil for plaintext
	http2         bool
	perConnection int // requests
}

func (r *rig) tlsConfig(alpn ...string) *tls.Config {
	return &tls.Config{RootCAs: r.ca.Pool(), ServerName: "proxy.test", NextProtos: alpn}
}

func (r *rig) clients() (clients []client, err error) {
	for listener, kinds := range map[string][]client{
		"http":  {{name: "HTTP/1.1"}, {name: "HTTP/2", http2: true}},
		"https": {{name: "HTTP/1.1 over TLS", tls: r.tlsConfig("http/1.1")}, {name: "HTTP/2 over TLS", tls: r.tlsConfig("h2"), http2: true}},
		"tcp":   {{name: "TCP"}},
	} {
		for _, c := range kinds {
			c.address, err = r.proxy.address(listener)
			if err != nil {
				return nil, err
			}
			for _, c.perConnection = range []int{5, 1000} {
				if listener == "tcp" { // nothing can ask it to leave, so it must be gone within the drain time
					c.perConnection = min(c.perConnection, 30)
				}
				clients = append(clients, c)
			}
		}
	}
	return clients, nil
}

func (c client) run(ctx context.Context, record *record) {
	for ctx.Err() == nil {
		if err := c.connection(ctx, record); err != nil {
			record.fail(fmt.Errorf("%s %s: %w", time.Now().Format("15:04:05.000"), c.name, err))
			pause(ctx, 100*time.Millisecond)
		}
	}
}

func dial(address string, config *tls.Config) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: patience}
	if config != nil {
		return tls.DialWithDialer(dialer, "tcp", address, config)
	}
	return dialer.Dial("tcp", address)
}

// errDismissed says that the proxy had asked the client to leave, so the request was not sent.
var errDismissed = errors.New("asked to leave")

type roundTrip func(*http.Request) (*http.Response, error)

func (c client) connection(ctx context.Context, record *record) error {
	conn, err := dial(c.address, c.tls)
	if err != nil {
		return err
	}
	defer conn.Close()
	record.count("connections")
	send := http1(conn)
	if c.http2 {
		send, err = http2(conn)
		if err != nil {
			return err
		}
	}
	for i := 0; i < c.perConnection && pause(ctx, 10*time.Millisecond); i++ {
		_ = conn.SetDeadline(time.Now().Add(patience)) // if it is closed, the request says so
		if err := echo(send); errors.Is(err, errDismissed) {
			record.count("connections asked to leave")
			return nil
		} else if err != nil {
			return fmt.Errorf("request %d of its connection: %w", i+1, err)
		}
		record.count("requests, " + c.name)
	}
	return nil
}

// echo checks that a body of up to 64 KiB comes back, through either HTTP cluster.
func echo(send roundTrip) error {
	body := bytes.Repeat(fmt.Appendf(nil, "%016x", rand.Uint64()), 1<<rand.N(13))
	request, err := http.NewRequest(http.MethodPost, "http://proxy.test/"+clusterKinds[rand.N(2)], bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !bytes.Equal(got, body)) {
		err = fmt.Errorf("%s gave status %d and %d bytes for %d: %.200q", request.URL.Path, response.StatusCode, len(got), len(body), got)
	}
	return err
}

func http1(conn net.Conn) roundTrip {
	reader, dismissed := bufio.NewReader(conn), false
	return func(request *http.Request) (*http.Response, error) {
		if dismissed {
			return nil, errDismissed
		}
		if err := request.Write(conn); err != nil {
			return nil, err
		}
		response, err := http.ReadResponse(reader, request)
		dismissed = err == nil && response.Close
		return response, err
	}
}

func http2(conn net.Conn) (roundTrip, error) {
	frames := &goAwayReader{Conn: conn}
	transport := &http.Transport{
		Protocols:   new(http.Protocols),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return frames, nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // any TLS is below it
	cc, err := transport.NewClientConn(context.Background(), "http", "proxy.test:80")
	if err != nil {
		return nil, err
	}
	return func(request *http.Request) (*http.Response, error) {
		var sent atomic.Bool
		trace := &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}
		response, err := cc.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
		if err != nil && !sent.Load() && frames.goAway.Load() {
			return nil, errDismissed
		}
		return response, err
	}, nil
}

// goAwayReader follows HTTP/2's frames, to tell a connection that was ended by GOAWAY from one that was cut.
type goAwayReader struct {
	net.Conn
	goAway atomic.Bool
	header []byte // as much of the current frame's as has come
	skip   int    // what is left of its payload
}

func (g *goAwayReader) Read(p []byte) (int, error) {
	const headerSize, goAwayType = 9, 7
	n, err := g.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if g.skip > 0 {
			skipped := min(g.skip, len(rest))
			g.skip, rest = g.skip-skipped, rest[skipped:]
			continue
		}
		g.header, rest = append(g.header, rest[0]), rest[1:]
		if len(g.header) == headerSize {
			if g.header[3] == goAwayType {
				g.goAway.Store(true)
			}
			g.skip, g.header = int(g.header[0])<<16|int(g.header[1])<<8|int(g.header[2]), g.header[:0]
		}
	}
	return n, err
}
