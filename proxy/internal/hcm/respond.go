package hcm

import (
	"io"
	"net/http"
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

// interim sends a 1xx response. Each attempt may bring a 100 Continue, but the client gets one.
func (x *exchange) interim(status int, h http.Header) error {
	if status == http.StatusContinue && x.continued {
		return nil
	}
	x.continued = x.continued || status == http.StatusContinue
	return x.stream.WriteInterim(status, h)
}

// respond sends a response, and reports whether all of it went.
func (x *exchange) respond(resp *http.Response) bool {
	if x.Tunnel() {
		return x.tunnel(resp)
	}
	c := x.conn
	if c.draining.Err() != nil {
		c.leave()
	} else if x.last && !c.http2 {
		c.life.drain(nil)
	}
	if resp.Body == http.NoBody && len(resp.Trailer) == 0 {
		return x.stream.WriteHead(resp.StatusCode, resp.Header, true) == nil
	}
	return x.stream.WriteHead(resp.StatusCode, resp.Header, false) == nil && x.copyBody(resp.Body, resp.ContentLength >= httpio.MinSplice) && x.stream.End(resp.Trailer) == nil
}

type (
	buffer      [64 << 10]byte
	smallBuffer [1 << 10]byte
)

var (
	buffers      = sync.Pool{New: func() any { return new(buffer) }}
	smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}
)

// copyBody sends what it has whenever it would wait for more, and holds no buffer while it waits.
func (x *exchange) copyBody(body io.Reader, large bool) bool {
	for body != http.NoBody {
		if large && x.splice(body) {
			continue
		}
		if !httpio.Ready(body) {
			if x.stream.Flush() != nil {
				return false
			}
			httpio.Wait(body)
			if large && httpio.Ready(body) { // perhaps there is now enough to splice
				continue
			}
		}
		if err := x.copyPiece(body); err == io.EOF { //nolint:errorlint // an error that wraps EOF is a body cut short
			break
		} else if err != nil {
			_ = x.stream.Flush() // the client gets what has come; the stream is reset either way
			return false
		}
	}
	return true
}

// maxPipes bounds the splices of a manager. Each holds two descriptors for as long as its client does not read.
const maxPipes = 16

// splice reports whether a piece of the body has gone from the host's socket to the client's, without being read.
func (x *exchange) splice(body io.Reader) bool {
	to, ok := x.stream.(httpio.SpliceTarget)
	if !ok {
		return false
	}
	pipes := &x.conn.m.pipes
	defer pipes.Add(-1)
	if pipes.Add(1) > maxPipes {
		return false
	}
	n := httpio.Splice(body, to)
	if n > 0 {
		x.Wrote(n)
	}
	return n > 0
}

func (x *exchange) copyPiece(body io.Reader) error {
	buf := buffers.Get().(*buffer)
	n, err := body.Read(buf[:])
	piece := buf[:n]
	if x.conn.http2 && n <= len(smallBuffer{}) { // a client can keep a thousand streams waiting for their windows
		small := smallBuffers.Get().(*smallBuffer)
		defer smallBuffers.Put(small)
		piece = small[:copy(small[:], piece)]
		buffers.Put(buf)
	} else {
		defer buffers.Put(buf)
	}
	if n > 0 {
		if _, err := x.stream.Write(piece); err != nil {
			return err
		}
		x.Wrote(n)
	}
	return err
}

// tunnel completes an upgrade or CONNECT, and relays until both sides have finished.
func (x *exchange) tunnel(resp *http.Response) bool {
	client, err := x.stream.Tunnel(resp.StatusCode, resp.Header)
	if err != nil {
		return false
	}
	defer client.Close()
	upgrades := x.conn.m.stats.upgrades
	upgrades.begin()
	defer upgrades.end()
	x.Relay(client)
	return true
}
