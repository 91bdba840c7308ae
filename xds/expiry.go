package xds

import (
	"container/heap"
	"time"
)

// expiry is the end of one entry's TTL.
type expiry struct {
	k     *kind
	e     *entry
	at    time.Time
	index int
}

// expiries runs all of a client's TTLs on one timer, which is set no later than the earliest.
type expiries struct {
	heap  expiryHeap
	timer *time.Timer
}

func (x *expiries) set(k *kind, e *entry, at time.Time) {
	if e.expiry == nil {
		e.expiry = &expiry{k: k, e: e, at: at}
		heap.Push(&x.heap, e.expiry)
	} else {
		e.expiry.at = at
		heap.Fix(&x.heap, e.expiry.index)
	}
	if x.timer == nil {
		x.timer = time.AfterFunc(time.Until(at), k.c.expire)
	} else if e.expiry.index == 0 {
		x.timer.Reset(time.Until(at))
	}
}

func (x *expiries) clear(e *entry) {
	if e.expiry != nil {
		heap.Remove(&x.heap, e.expiry.index)
		e.expiry = nil
	}
}

func (x *expiries) stop() {
	if x.timer != nil {
		x.timer.Stop()
	}
}

func (c *Client) expire() {
	c.mu.Lock()
	defer c.unlock()
	x := &c.expiries
	for now := time.Now(); len(x.heap) > 0 && !c.closed; {
		next := x.heap[0]
		if next.at.After(now) {
			x.timer.Reset(next.at.Sub(now))
			return
		}
		next.k.remove(next.e, 0)
		// A SotW server that sees its own version would not send the resource again.
		next.k.accepted, next.k.inexact = "", true
	}
}

// expiryHeap implements [heap.Interface].
type expiryHeap []*expiry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *expiryHeap) Push(v any) {
	x := v.(*expiry) // nothing else is pushed
	x.index = len(*h)
	*h = append(*h, x)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	x := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return x
}
