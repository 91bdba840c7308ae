package initcheck

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

var depth = flag.Int("depth", 4, "the length of the longest sequence; -short takes one off")

const (
	fetchTimeout = 10 * time.Second
	pause        = 6 * time.Second
	startTimeout = 14 * time.Second
)

var (
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	keys  = [nameCount]initmgr.Key{{Kind: "cluster", Name: "a"}, {Kind: "cluster", Name: "b"}, {Kind: "cluster", Name: "c"}}
)

type event struct {
	verb    string
	name    int // -1 for none
	phase   initmgr.Phase
	timeout time.Duration
	more    bool // the batch goes on
}

func (e event) String() string {
	text := e.verb
	if e.name >= 0 {
		text += " " + keys[e.name].Name
	}
	if e.verb == "add" {
		text += fmt.Sprintf(" (%v, timeout %v)", e.phase, e.timeout)
	}
	if e.more {
		return text + " and"
	}
	return text + ";"
}

// alphabet lists every event. To add a pending name is to replace it, perhaps in another phase.
func alphabet() []event {
	events := []event{{verb: "pause", name: -1}, {verb: "time out", name: -1}}
	for name := range nameCount {
		events = append(events, event{verb: "complete", name: name}, event{verb: "stale", name: name})
		for _, more := range []bool{false, true} {
			events = append(events, event{verb: "remove", name: name, more: more},
				event{"add", name, initmgr.Primary, fetchTimeout, more},
				event{"add", name, initmgr.Secondary, fetchTimeout, more},
				event{"add", name, initmgr.Secondary, 0, more})
		}
	}
	return events
}

// pair drives a manager, as its owner would, and the model alongside.
type pair struct {
	model
	m        *initmgr.Manager
	response initmgr.Ticket
	tickets  [nameCount][]initmgr.Ticket // every generation so far
	entered  initmgr.Phase
	err      error
}

func (p *pair) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("at %v: %s", p.now, fmt.Sprintf(format, args...))
	}
}

// check runs a sequence whose first batch is the first CDS response, and then lets time run out.
func check(events []event, limit time.Duration) error {
	p := &pair{model: model{cap: cmp.Or(limit, never), phase: initmgr.FirstCDS}, m: initmgr.New(), entered: initmgr.StaticPrimary}
	p.response = p.m.Add(initmgr.Key{Kind: "CDS"}, initmgr.FirstCDS, 0, epoch)
	p.m.Start(limit, epoch)
	p.drain()
	p.m.Complete(p.response)
	inBatch := true
	for _, e := range events {
		if inBatch && e.verb != "add" && e.verb != "remove" {
			p.settle()
		}
		p.do(e)
		if inBatch = e.more; !inBatch {
			p.settle()
		}
	}
	if inBatch {
		p.settle()
	}
	for p.err == nil && p.next() < never {
		p.sleepUntil(p.next())
	}
	// S3, said without the model's help: only a name of the first batch may keep start-up waiting, and only without a cap.
	if p.m.Phase() != initmgr.Ready && (limit > 0 || !slices.ContainsFunc(p.items[:], func(it item) bool { return it.blocks && !it.late && it.timeout == 0 })) {
		p.fail("start-up is stuck")
	}
	return p.err
}

func (p *pair) do(e event) {
	switch e.verb {
	case "add":
		p.add(e.name, e.phase, e.timeout)
		p.tickets[e.name] = append(p.tickets[e.name], p.m.Add(keys[e.name], e.phase, e.timeout, epoch.Add(p.now)))
	case "remove":
		p.remove(e.name)
		p.m.Remove(keys[e.name])
	case "complete":
		if tickets := p.tickets[e.name]; p.items[e.name].begun {
			t := tickets[len(tickets)-1]
			if p.m.Resolve(t, 0, nil); p.m.Outcome(t) != initmgr.Satisfied || !p.m.Complete(t) {
				p.fail("%v cannot be completed", t)
			}
			p.complete(e.name)
		}
	case "stale": // every generation that was replaced, removed or completed tries all that it can
		for i, t := range p.tickets[e.name] {
			if i < len(p.tickets[e.name])-1 || !p.items[e.name].pending {
				p.m.Await(t, initmgr.Wait{Kind: "stale"}, time.Second, epoch.Add(p.now))
				p.m.Resolve(t, 0, nil)
				if p.m.Release(t); p.m.Outcome(t) != initmgr.Waiting || p.m.Complete(t) {
					p.fail("the stale ticket %v was accepted", t)
				}
			}
		}
	case "pause":
		p.sleepUntil(p.now + pause)
	case "time out":
		if p.next() < never {
			p.sleepUntil(p.next())
		}
	}
}

func (p *pair) sleepUntil(end time.Duration) {
	for p.err == nil && p.now < end {
		p.now = min(p.next(), end)
		p.settle()
	}
}

func (p *pair) drain() {
	now := epoch.Add(p.now)
	for e, ok := p.m.Next(now); ok; e, ok = p.m.Next(now) {
		switch name := slices.Index(keys[:], e.Ticket.Key); {
		case e.Kind == initmgr.Entered:
			if p.entered++; e.Phase != p.entered {
				p.fail("entered %q, want %q", e.Phase, p.entered)
			}
		case name < 0:
		case e.Ticket != p.tickets[name][len(p.tickets[name])-1]:
			p.fail("an event for the stale ticket %v", e.Ticket)
		case e.Kind == initmgr.Begin:
			p.m.Await(e.Ticket, initmgr.Wait{Kind: "data"}, p.items[name].timeout, now)
		case p.m.Outcome(e.Ticket) != initmgr.GaveUp || !p.m.Complete(e.Ticket):
			p.fail("%v expired, but has not given up", e.Ticket)
		}
	}
}

func elapsed(t time.Time) time.Duration {
	if t.IsZero() {
		return never
	}
	return t.Sub(epoch)
}

// settle ends the batch, and compares all that the manager shows.
func (p *pair) settle() {
	p.drain()
	p.endBatch()
	var got [nameCount]item
	for _, s := range p.m.Pending() {
		name := slices.Index(keys[:], s.Key)
		it := p.items[name] // for what a status does not show
		it.pending, it.begun, it.blocks, it.phase, it.since = true, s.Started && len(s.Waits) == 1, s.Blocking, s.Phase, elapsed(s.Since)
		for _, w := range s.Waits {
			it.waitedSince, it.deadline = elapsed(w.Since), elapsed(w.Deadline)
		}
		it.timedOut = false
		got[name] = it
	}
	for _, s := range p.m.TimedOut() {
		got[slices.Index(keys[:], s.Key)].timedOut = true
	}
	if got != p.items || p.m.Phase() != p.phase || p.entered != p.phase || elapsed(p.m.Deadline()) != p.next() {
		p.fail("\n got %v, next at %v, %+v\nwant %v, next at %v, %+v", p.m.Phase(), elapsed(p.m.Deadline()), got, p.phase, p.next(), p.items)
	}
}

// TestEverySequence tries every sequence up to the depth, shortest first. Names are interchangeable, so they appear in
// order, and each appears first by being added.
func TestEverySequence(t *testing.T) {
	longest := *depth
	if testing.Short() {
		longest--
	}
	for _, limit := range []time.Duration{0, startTimeout} {
		t.Run(fmt.Sprint("start timeout ", limit), func(t *testing.T) {
			t.Parallel()
			all, count := alphabet(), 0
			var extend func(events []event, named int)
			extend = func(events []event, named int) {
				if len(events) == cap(events) {
					if count++; check(events, limit) != nil {
						t.Fatalf("%v %v", events, check(events, limit))
					}
					return
				}
				for _, e := range all {
					if e.name < named || e.name == named && e.verb == "add" {
						extend(append(events, e), max(named, e.name+1))
					}
				}
			}
			for length := range longest + 1 {
				extend(make([]event, 0, length), 0)
			}
			t.Logf("%d sequences of up to %d events", count, longest)
		})
	}
}

// FuzzSequence reaches the long sequences. Each byte is an event.
func FuzzSequence(f *testing.F) {
	f.Add([]byte{10, 16, 0, 7, 26, 2, 3, 1, 5, 12, 27, 0, 1}, false)
	f.Add([]byte{9, 21, 27, 0, 6, 0, 15, 22, 25, 13, 4, 6, 1}, true)
	all := alphabet()
	f.Fuzz(func(t *testing.T, data []byte, capped bool) {
		var events []event
		for _, b := range data[:min(len(data), 200)] {
			events = append(events, all[int(b)%len(all)])
		}
		var limit time.Duration
		if capped {
			limit = startTimeout
		}
		if err := check(events, limit); err != nil {
			t.Fatalf("%v %v", events, err)
		}
	})
}
