package xds

import (
	"slices"
	"time"
)

const (
	// maxHoldBack is how long a callback may hold back other ordered watches, or a SotW change of names.
	maxHoldBack = time.Second
	// maxQueued bounds the queue of an ordered watch. Beyond it, updates are coalesced although that reorders them.
	maxQueued = 64
	// maxErrors bounds the errors that one batch keeps for OnError.
	maxErrors = 1 << 17
)

// watch is one caller's interest in one type, and the queue to its callbacks. It has a goroutine only while one runs.
type watch struct {
	c                          *Client
	k                          *kind
	wildcard, partial, ordered bool
	holdReady                  time.Duration
	nameOf                     func([]byte) (string, error) // nil for the default
	deliver                    func(u Update[Packed], refuse func(*ResourceError)) error
	onError                    func(error)
	synced                     chan struct{}

	uses      []*use
	globs     map[string]bool // the xdstp collections among its names
	awaited   int             // names that have not been delivered yet
	delivered bool
	isSynced  bool
	ended     bool
	release   func() // of the start-up gate, while it is held

	retries retries
	queue   []*batch
	failure error  // of the source; delivered once the queue is empty, unless a response comes first
	running *batch // or nil
	overdue bool   // the running callback has outlasted maxHoldBack
	stuck   bool   // it has outlasted stuckTime, and answers do not wait for this watch
	woken   bool   // is in Client.woken
	logged  string // the last panic
}

// batch is the makings of one update, and the errors that follow it.
type batch struct {
	w          *watch
	step       uint64 // the Client.step that last added to it
	first      uint64 // the serial of its first response, or 0 if it comes from none
	last       uint64
	update     bool // deliver it even without items
	incomplete bool // see [Update.Incomplete]
	awaited    bool // counts in kind.awaiting
	version    string
	items      []item
	errs       []error
}

// item is the state that a use is to reach.
type item struct {
	u           *use
	body        *body  // nil for a removal
	first, last uint64 // the serials of the responses that it stands for, or 0
	retry       bool   // the watch has refused it before, and the server has had the NACK
}

// tail returns the batch to add to. An ordered watch coalesces only if no other has been queued for in between.
func (w *watch) tail() *batch {
	c := w.c
	if n := len(w.queue); n > 0 {
		b := w.queue[n-1]
		if !w.ordered || b.step == c.step || c.order[len(c.order)-1] == b || w.overdue || n >= maxQueued {
			b.step, b.version, b.incomplete = c.step, w.k.received, w.wildcard && w.k.partial
			return b
		}
	}
	b := &batch{w: w, step: c.step, version: w.k.received, incomplete: w.wildcard && w.k.partial}
	w.queue = append(w.queue, b)
	if w.ordered {
		c.order = append(c.order, b)
	}
	w.wake()
	return b
}

// listening is false for a wildcard watch until there is an answer to the wildcard, since it must know whether its
// first update is whole.
func (w *watch) listening() bool { return !w.ended && (!w.wildcard || w.k.complete || w.k.partial) }

// respond returns the batch for the response with that serial, whose answer then waits for the verdict.
func (w *watch) respond(serial uint64) *batch {
	b := w.tail()
	b.update, b.last = true, serial
	if b.first == 0 {
		b.first, b.awaited = serial, !w.stuck
		if b.awaited {
			w.k.awaiting[serial]++
		}
	}
	return b
}

// stopAwaiting lets answers go without waiting for b.
func (b *batch) stopAwaiting() {
	if b == nil || !b.awaited {
		return
	}
	b.awaited = false
	awaiting := b.w.k.awaiting
	awaiting[b.first]--
	if awaiting[b.first] == 0 {
		delete(awaiting, b.first)
	}
}

// stopAwaiting lets answers go without waiting for anything that w has queued or running.
func (w *watch) stopAwaiting() {
	w.running.stopAwaiting()
	for _, b := range w.queue {
		b.stopAwaiting()
	}
}

// push queues a body, or a removal, from the response with that serial.
func (u *use) push(content *body, serial uint64) {
	if !u.w.listening() {
		return
	}
	b := u.w.tail()
	if k := u.w.k; serial != 0 {
		u.w.respond(serial)
		if b.items == nil && len(k.watches) == 1 {
			b.items = make([]item, 0, k.size)
		}
	}
	if u.queued != b {
		u.queued, u.index = b, int32(len(b.items))
		b.items = append(b.items, item{u: u})
	}
	it := &b.items[u.index]
	it.body, it.last, it.retry = content, serial, false
	if it.first == 0 || serial == 0 {
		it.first = serial
	}
}

// report queues an error for OnError.
func (w *watch) report(err error) {
	if w.onError == nil || w.ended {
		return
	}
	if b := w.tail(); len(b.errs) < maxErrors {
		b.errs = append(b.errs, err)
	}
}

// fail sets, or with nil withdraws, the failure that OnError is yet to hear of.
func (w *watch) fail(err error) {
	if w.onError != nil && !w.ended {
		w.failure = err
		w.wake()
	}
}

func (w *watch) wake() {
	if !w.woken {
		w.woken = true
		w.c.woken = append(w.c.woken, w)
	}
}

// behind says whether w has yet to judge the response with that serial.
func (w *watch) behind(serial uint64) bool {
	covers := func(b *batch) bool { return b != nil && b.awaited && b.first <= serial }
	return covers(w.running) || slices.ContainsFunc(w.queue, covers)
}

// dispatch starts every batch whose turn has come.
func (c *Client) dispatch() {
	for _, w := range c.woken {
		w.woken = false
		switch {
		case w.running != nil:
		case len(w.queue) > 0 && !w.ordered:
			w.startNext()
		case len(w.queue) == 0 && w.failure != nil:
			w.start(&batch{w: w, errs: []error{w.failure}})
			w.failure = nil
		}
	}
	clear(c.woken)
	c.woken = c.woken[:0]
	if i := slices.IndexFunc(c.order, func(b *batch) bool { return !b.w.overdue }); i >= 0 && c.order[i].w.running == nil {
		c.order[i].w.startNext()
	}
}

func (w *watch) startNext() {
	b := w.queue[0]
	w.queue = slices.Delete(w.queue, 0, 1)
	w.start(b)
}

func (w *watch) start(b *batch) {
	w.running = b
	w.c.wg.Go(func() {
		if w.ordered {
			defer time.AfterFunc(maxHoldBack, func() { w.markOverdue(b) }).Stop()
		}
		w.run(b)
	})
}

func (w *watch) markOverdue(b *batch) {
	w.c.mu.Lock()
	defer w.c.unlock()
	w.overdue = w.overdue || w.running == b
}

// finish makes way for the next batch.
func (w *watch) finish(b *batch) {
	b.stopAwaiting()
	w.running, w.overdue, w.stuck = nil, false, false
	w.c.order = without(w.c.order, b)
	w.wake()
}
