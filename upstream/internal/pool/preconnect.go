package pool

import (
	"math"
	"net/http"
)

// maxPreconnects is how many connections one request may start beside its own, as in Envoy.
const maxPreconnects = 3

// Anticipate opens a connection that a request like this one could use, unless one is free or on its way. It stays within
// the limits, and does not block.
func (p *Pool) Anticipate(req *http.Request, down Downstream) {
	k, err := p.cfg.Options.key(req, down)
	if err != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.provide(p.partition(&k), 1)
}

// preconnect provides for ratio times the requests that the key has now.
func (p *Pool) preconnect(k *key, ratio float64) {
	if part := p.parts[*k]; part != nil {
		const rounding = 1e-9 // so that 1.1 times 10 is 11
		expected := math.Ceil(float64(part.active+part.waiters.Len())*ratio - rounding)
		p.provide(part, int(expected)-part.active)
	}
}

// provide dials until so many requests would find a slot. A connection that names its client is never made on a guess.
func (p *Pool) provide(part *partition, requests int) {
	defer p.prune(part)
	if p.closed || p.draining || part.key.source.IsValid() {
		return
	}
	lacking := int64(requests) - int64(part.dialing)*int64(part.capacity)
	for i := 0; i < len(part.ready) && lacking > 0; i++ {
		c := part.ready[i]
		lacking -= int64(min(c.slots-c.active, p.cfg.Options.maxRequests-c.served))
	}
	for range maxPreconnects {
		if lacking <= 0 || !p.takeConnection() || !p.startDial(part) {
			return
		}
		lacking -= int64(part.capacity)
	}
}
