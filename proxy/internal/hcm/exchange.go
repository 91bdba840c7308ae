package hcm

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/proxy/internal/router"
)

// exchange is one request and its response, on the client's side.
type exchange struct {
	router.Exchange
	m      *manager
	conn   *conn
	client http.ResponseWriter
	given  *url.URL // as net/http has parsed it
	body   clientBody

	ctx      context.Context
	cancel   context.CancelCauseFunc
	unwatch  func() bool // may be nil
	borrowed bool        // ctx is the connection's

	http1   bool
	upgrade string // the protocol that the client asks for
	last    bool   // the connection must not carry another request
}

func (x *exchange) serve(r *http.Request) {
	timer := &x.conn.timer
	if !x.http1 {
		timer = new(router.Timer)
		defer timer.Stop()
	}
	x.openContext(r)
	defer x.closeContext()
	x.given, r = r.URL, r.WithContext(x.ctx)
	if x.http1 && !x.m.protocol.trailers {
		r.Trailer = nil
	}
	for name := range r.Trailer { // net/http has taken the announcement out of the head
		r.Header.Add("Trailer", name)
	}
	x.body.from, x.body.client, r.Body = r.Body, x.client, &x.body
	if r.ContentLength == 0 {
		r.Body = http.NoBody
	}
	x.Begin(&x.conn.routing, router.Start{Request: r, Client: x, Timer: timer, Began: time.Now()})

	var resp *http.Response
	if refusal := x.admit(r); refusal != nil {
		resp = x.Refuse(refusal)
	} else {
		resp = x.Serve(x.upgrade)
	}
	sent := resp != nil && x.respond(resp)
	x.End(!sent)
	x.body.reading.Lock() // no read may outlast the handler
	x.body.reading.Unlock()
	if !sent {
		if x.Protocol == "HTTP/1.0" { // where the end of the connection is the end of the body
			x.conn.reset()
		}
		panic(http.ErrAbortHandler)
	}
}

// lastWords is how long a request that has timed out may take to say so.
const lastWords = time.Second

// Cancel is [router.Client.Cancel].
func (x *exchange) Cancel(cause error) {
	x.cancel(cause)
	_ = http.NewResponseController(x.client).SetWriteDeadline(time.Now().Add(lastWords)) // fails only if the client has gone
}

// clientBody is a request's body whose Close ends a Read.
type clientBody struct {
	from               io.Reader
	client             http.ResponseWriter
	reading            sync.Mutex
	ended, interrupted atomic.Bool
}

func (b *clientBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.interrupted.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.from.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// Close leaves the body to net/http, whose own Close would wait for the rest.
func (b *clientBody) Close() error {
	if !b.ended.Load() {
		b.interrupted.Store(true)
		_ = http.NewResponseController(b.client).SetReadDeadline(time.Unix(1, 0)) // fails only if the client has gone
	}
	return nil
}
