package upstream

import (
	"net/http"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// RoundTrip sends the request over the host's pooled connections. The URL gives only the path and the Host header; the
// cluster decides on TLS and the HTTP version (req.ProtoMajor does under use_downstream_protocol_config). The pick
// ends when that fails or the response's body is drained or closed. The body of a 101 response, and of a 2xx response to
// CONNECT, is an io.ReadWriteCloser with CloseWrite and Abort. Pass the hint of the pick: its HighPriority, Downstream and
// OverrideALPN count here.
func (p Pick) RoundTrip(req *http.Request, h Hint) (*http.Response, error) {
	p.carry()
	v := p.version
	v.countForBudget(h.routingPriority())
	if policy := v.connector.settings().preconnect; policy != nil {
		p.anticipate(policy, req, &h)
	}
	x := trips.Get().(*trip)
	x.pick, x.ctx, x.request, x.began = p, req.Context(), req, v.manager.clock()
	down := p.host.downstream(&h)
	down.Used = h.UsedConn
	resp, err := p.host.pool(h.routingPriority()).RoundTrip(req, down)
	if err != nil {
		err = x.fail(err)
		x.end(err)
		return nil, err
	}

	x.status = resp.StatusCode
	if v.manager.options.OnAttempt != nil {
		x.toResponse = v.manager.clock() - x.began
	}
	noteAnswer(x.ctx, p.host)
	v.counters().countStatus(resp.StatusCode)
	x.judge(req, resp)
	if resp.Header["X-Envoy-Immediate-Health-Check-Fail"] != nil {
		v.failAtOnce(p.host)
	}
	x.body, x.trailer = resp.Body, &resp.Trailer
	if duplex, ok := resp.Body.(httpio.ClientTunnel); ok {
		resp.Body, x.tunnelled = tunnel{duplex, x}, true
	} else if resp.Body == http.NoBody {
		x.end(nil)
	} else {
		resp.Body = x
	}
	return resp, nil
}

// downstream returns the part of a hint that the host's transport socket makes use of.
func (h *Host) downstream(hint *Hint) (down pool.Downstream) {
	if hint.Downstream == nil && hint.OverrideALPN == nil {
		return down
	}
	socket := h.route().socket()
	if hint.Downstream != nil && socket.SendsProxyHeader() {
		down.Source, down.Destination = hint.Downstream.Remote, hint.Downstream.Local
	}
	if hint.OverrideALPN != nil && socket.IsTLS() {
		down.ALPN = hint.OverrideALPN.lists
	}
	return down
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// pool returns one of the host's pools, and makes it on first use. A pool outlasts the version that it was made under, unless
// the next would connect in another way.
func (h *Host) pool(priority int) *pool.Pool {
	slot := &h.usage().pools[priority]
	if p := slot.Load(); p != nil {
		return p
	}
	v := h.route().version
	counted, usage := v.counters(), h.usage()
	p := ensure(slot, func() *pool.Pool {
		return pool.New(pool.Config{
			Options:    v.http,
			Dial:       h.open,
			Limits:     &counted.breakers[priority].Limits,
			Stats:      &counted.pool,
			Host:       &usage.connections,
			Group:      &v.manager.pools,
			Preconnect: h.preconnectRatio,
			OnClose:    counted.timings.connectionEnded,
			OnRequest: func() {
				usage.issued.Add(1)
				counted.own[rqTotal].Add(1)
			},
		})
	})
	// The loop may have missed it.
	if h.route().version != v {
		slot.CompareAndSwap(p, nil)
		p.Drain()
	} else if h.standing() == removed {
		p.Drain()
	}
	return p
}
