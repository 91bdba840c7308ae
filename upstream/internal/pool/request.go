package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

const (
	// maxSetbacks bounds the repeats of a request that the host has not acted on, which might otherwise go on for ever.
	maxSetbacks = 3
	// maxKeptBytes is how much of a body without GetBody is kept for a repeat.
	maxKeptBytes = 64 << 10
)

// transfer is one request's way through the pool. Afterwards it is the body of the response.
type transfer struct {
	pool *Pool
	ctx  context.Context
	conn *conn // of the latest attempt

	repeated bool // another codec has had the request

	deadline time.Time // by max_stream_duration
	cancel   func()    // ends its timer; nil if there is none

	body     httpio.Body // the codec's
	bodiless bool        // closing it unread loses nothing
	finished atomic.Bool // the slot is given back
	over     atomic.Bool // the caller has met the end of the body, or closed it
	end      error       // what Read has ended with; owned by the reader
}

// RoundTrip sends the request on a pooled connection, as [httpio.ClientConn] describes. It does not change req, and always
// closes its body. The response's body must be closed. It is [http.NoBody], an [httpio.Body] or an [httpio.ClientTunnel].
func (p *Pool) RoundTrip(req *http.Request, down Downstream) (*http.Response, error) {
	x, out := transfers.Get().(*transfer), req
	x.pool, x.ctx = p, req.Context()
	if d := p.cfg.Options.streamDuration; d > 0 {
		x.deadline = time.Now().Add(d)
		x.ctx, x.cancel = context.WithDeadlineCause(x.ctx, x.deadline, ErrStreamTimeout)
		out = out.WithContext(x.ctx)
	}
	// A proxy's request has the header if its client sent it, and its Trailer may be being filled.
	if req.RequestURI == "" && len(req.Trailer) > 0 && req.Header["Trailer"] == nil {
		out = announceTrailers(out)
	}
	var replay *httpio.Replay
	if httpio.HasBody(req) && req.GetBody == nil {
		out, replay = keepBody(out)
	}
	resp, err := x.run(out, down)
	if err != nil {
		if replay != nil {
			replay.Close()
		}
		if x.cancel != nil {
			x.cancel()
		}
		return nil, err
	}
	if replay != nil {
		replay.Commit()
	}
	resp.Request, resp.TLS = req, x.conn.tls
	x.adopt(resp)
	return resp, nil
}

// announceTrailers returns a copy of the request with a Trailer header, without which net/http's server drops them.
func announceTrailers(req *http.Request) *http.Request {
	out := *req
	out.Header = http.Header{"Trailer": {strings.Join(slices.Sorted(maps.Keys(req.Trailer)), ",")}}
	maps.Copy(out.Header, req.Header)
	return &out
}

// keepBody returns a copy of the request that has GetBody.
func keepBody(req *http.Request) (*http.Request, *httpio.Replay) {
	limit := int64(maxKeptBytes)
	if req.ContentLength > limit {
		limit = 0
	}
	replay, out := httpio.NewReplay(req.Body, limit), *req
	out.GetBody = replay.Body
	out.Body, _ = replay.Body() // the first cannot fail
	return &out, replay
}

// rewound returns the request for another attempt, or nil if its body is lost. The codec may still be reading req.
func rewound(req *http.Request) *http.Request {
	if !httpio.HasBody(req) {
		return req
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	out := *req
	out.Body = body
	return &out
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// run makes attempts, and holds a slot if it succeeds.
func (x *transfer) run(req *http.Request, down Downstream) (*http.Response, error) {
	p := x.pool
	k, err := p.cfg.Options.key(req, down)
	if err != nil {
		closeBody(req)
		return nil, err
	}
	var tried history
	for {
		ratio := 1.0
		if x.conn == nil && p.cfg.Preconnect != nil { // a repeat must not bring about the stale connections that it meets
			ratio = p.cfg.Preconnect()
		}
		g := p.acquire(x.ctx, &k, ratio)
		if g.err != nil {
			closeBody(req)
			return nil, g.err
		}
		if x.conn == nil && p.cfg.OnRequest != nil {
			p.cfg.OnRequest()
		}
		x.conn = g.conn
		if down.Used != nil {
			*down.Used = g.conn.socket
		}
		resp, err := g.conn.codec.RoundTrip(req)
		if err == nil {
			return resp, nil
		}
		p.release(g.conn, err)

		var next *http.Request
		switch again, untouched := x.ctx.Err() == nil && tried.allowsAnother(req, g, err), errors.Is(err, httpio.ErrUnusable); {
		case again && untouched:
			next = req
		case again:
			next = rewound(req)
		case untouched:
			closeBody(req)
		}
		if next == nil {
			return nil, x.blame(err)
		}
		req, x.repeated = next, true
	}
}

// history is what has gone wrong with a request so far.
type history struct {
	setbacks int
	repeated bool // although the host may have acted
}

// allowsAnother notes a failure, and reports whether the request is sent again.
func (h *history) allowsAnother(req *http.Request, g grant, err error) bool {
	switch {
	case errors.Is(err, httpio.ErrUnusable) && !g.fresh: // each time there is one such connection less
		return true
	case errors.Is(err, httpio.ErrUnusable), errors.Is(err, httpio.ErrUnprocessed):
		h.setbacks++
		return h.setbacks <= maxSetbacks
	case errors.Is(err, httpio.ErrNoResponse) && !g.fresh && !g.conn.wasCut.Load() && !h.repeated && httpio.Idempotent(req.Method):
		h.repeated = true
		return true
	}
	return false
}

// hostsDoing reports whether a codec's error is the host's or the network's fault.
func hostsDoing(err error) bool {
	return notActedOn(err) || errors.Is(err, httpio.ErrNoResponse) || errors.Is(err, httpio.ErrReset) || errors.Is(err, httpio.ErrProtocol)
}

func notActedOn(err error) bool {
	return errors.Is(err, httpio.ErrUnusable) || errors.Is(err, httpio.ErrUnprocessed)
}

func (x *transfer) contextError() error {
	err := httpio.Cause(x.ctx)
	if errors.Is(err, ErrStreamTimeout) {
		x.pool.cfg.Stats[RqMaxDurationReached].Add(1)
	}
	return err
}

// blame counts a failure, and marks it with ErrReset if it was not the caller's doing.
func (x *transfer) blame(err error) error {
	s := x.pool.cfg.Stats
	switch {
	case x.ctx.Err() != nil:
		s[RqTxReset].Add(1)
		return x.contextError()
	case x.conn.wasCut.Load() && x.pool.isClosed():
		return ErrClosed
	case !hostsDoing(err):
		s[RqTxReset].Add(1)
		return err
	}
	s[RqRxReset].Add(1)
	x.conn.countIfMalformed(err)
	if notActedOn(err) {
		return fmt.Errorf("%w: %w: %w", ErrReset, ErrRefused, err)
	}
	return fmt.Errorf("%w: %w", ErrReset, err)
}
