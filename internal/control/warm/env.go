package warm

import (
	"log/slog"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
)

// Env is what the sets and feeds of one server share. Its exported fields never change, and suit any goroutine.
type Env struct {
	Loop    *loop.Loop
	Log     *slog.Logger
	Ignored *IgnoredLog
	Rules   config.Report // fork it to judge a resource
	Sources *source.Set   // set it before anything is built
	MaxHeld int           // limits the sum of the encoded sizes of all resources; set it before Start

	// Rewrite, if set, sees each resource first, off the loop. Set it before Start.
	Rewrite func(*anypb.Any)
	// SocketGrace, unless it is 0, replaces the grace of an EDS cluster whose transport sockets have changed. Set it before Start.
	SocketGrace time.Duration

	init       *initmgr.Manager
	phase      atomic.Uint32                // a copy of init's
	updating   atomic.Int32                 // watch callbacks that are running
	candidates map[initmgr.Key]*Candidate   // the current generation of each pending name
	dirty      []*Candidate                 // those whose waits changed in this batch
	settling   bool                         // settle is queued or running
	early      map[*Candidate]initmgr.Phase // followers whose phase has not come
	board      noticeBoard
	held       int // bytes, against MaxHeld
	timer      *loop.Timer
	timerAt    time.Time
	reminder   *loop.Timer
	outage     *loop.Timer
	progress   progress
	finish     func(error) // nil before Start and after its one call
	closed     bool
}

// NewEnv returns an environment in which nothing warms until [Env.Start]. It suits any goroutine.
func NewEnv(l *loop.Loop, log *slog.Logger, rules config.Report) *Env {
	e := &Env{
		Loop: l, Log: log, Rules: rules, Ignored: &IgnoredLog{logger: log}, MaxHeld: defaultMaxHeld,
		init: initmgr.New(), candidates: map[initmgr.Key]*Candidate{}, early: map[*Candidate]initmgr.Phase{},
		board: newNoticeBoard(rules.Stats().NewScope()),
	}
	e.init.LastError = e.lastError
	return e
}

// Start begins start-up, capped by timeout unless that is 0. It calls finish once, on the loop: with nil after the last
// phase, or with the error of a static resource that could not be activated.
func (e *Env) Start(timeout time.Duration, finish func(error)) {
	now := time.Now()
	e.finish = finish
	e.init.Start(timeout, now)
	e.entered(e.init.Phase(), now)
	if e.Sources.Caches() {
		e.watchOutage()
	}
	e.touch(nil)
}

// Phase is the current phase of start-up. It suits any goroutine.
func (e *Env) Phase() initmgr.Phase { return initmgr.Phase(e.phase.Load()) }

// Close stops all warming. Close the sets first.
func (e *Env) Close() {
	e.closed = true
	e.timer.Stop()
	e.reminder.Stop()
	e.outage.Stop()
}

// Hold keeps the server from going ready until an embedder's watch is released or the timeout has passed. Both it and
// release suit any goroutine.
func (e *Env) Hold(typeURL string, timeout time.Duration) (release func()) {
	c := &Candidate{env: e}
	c.Await(firstResponse, timeout, func(func(error)) {})
	e.Loop.Post(func() { e.add(e.freeKey("watch", typeURL), initmgr.Listeners, c) })
	return func() { e.Loop.Post(func() { e.withdraw(c) }) }
}

// Require makes a phase wait for what declare asks for, under a name that is no resource of a set. Those uses last as long as
// the server. Call it before Start.
func (e *Env) Require(key initmgr.Key, phase initmgr.Phase, declare func(*Candidate)) {
	c := &Candidate{env: e}
	declare(c)
	e.add(e.freeKey(key.Kind, key.Name), phase, c)
}

// freeKey returns a key that no pending entry has. Two users may each be warming the same resource.
func (e *Env) freeKey(kind, name string) initmgr.Key {
	key := initmgr.Key{Kind: kind, Name: name}
	for n := 2; e.candidates[key] != nil; n++ {
		key.Kind = kind + " " + strconv.Itoa(n) + " of"
	}
	return key
}

var firstResponse = initmgr.Wait{Kind: "the first response"}

// grow makes room for n more candidates.
func (e *Env) grow(n int) {
	if n > len(e.candidates) {
		e.init.Grow(n)
		e.candidates = grown(e.candidates, n)
	}
}

func grown[K comparable, V any](m map[K]V, n int) map[K]V {
	larger := make(map[K]V, len(m)+n)
	maps.Copy(larger, m)
	return larger
}

// add makes c the pending generation of key, in one step.
func (e *Env) add(key initmgr.Key, phase initmgr.Phase, c *Candidate) {
	c.pending = &pending{ticket: e.init.Add(key, phase, c.fetchTimeout(), time.Now())}
	e.candidates[key] = c
	e.touch(nil)
}

// addAside is add for an entry that begins at once, and holds up no phase.
func (e *Env) addAside(key initmgr.Key, c *Candidate) {
	c.pending = &pending{ticket: e.init.AddAside(key, time.Now())}
	e.candidates[key] = c
	e.touch(nil)
}

// withdraw ends c, if it is pending. Unlike remove, it keeps the record of the name having timed out during start-up.
func (e *Env) withdraw(c *Candidate) {
	if e.init.Complete(c.ticket()) {
		e.forget(c.ticket().Key)
		e.touch(nil)
	}
}

func (e *Env) remove(key initmgr.Key) {
	e.init.Remove(key)
	e.forget(key)
	e.touch(nil)
}

func (e *Env) forget(key initmgr.Key) {
	delete(e.candidates, key)
	if len(e.candidates) == 0 {
		e.candidates = map[initmgr.Key]*Candidate{} // a map never shrinks
	}
}

// touch has c, if not nil, and the phases looked at when this batch ends. Nothing is activated sooner.
func (e *Env) touch(c *Candidate) {
	if c != nil && !c.dirty {
		c.dirty, e.dirty = true, append(e.dirty, c)
	}
	if !e.settling {
		e.settling = true
		e.Loop.At(loop.Settle, e.settle)
	}
}

func (e *Env) settle() {
	defer func() { e.settling, e.dirty = false, nil }()
	now := time.Now()
	for !e.closed {
		for i := 0; i < len(e.dirty); i++ {
			e.dirty[i].advance(now)
		}
		e.dirty = e.dirty[:0]
		event, ok := e.init.Next(now)
		if !ok {
			e.arm(now)
			return
		}
		switch event.Kind {
		case initmgr.Begin:
			e.candidates[event.Ticket.Key].begin(now)
		case initmgr.Expired:
			e.candidates[event.Ticket.Key].expired(event.Wait)
		case initmgr.Entered:
			e.entered(event.Phase, now)
		}
	}
}

func (e *Env) entered(phase initmgr.Phase, now time.Time) {
	e.phase.Store(uint32(phase))
	e.progress.enter(phase, now)
	e.Log.Debug("start-up phase", "phase", phase.String())
	for c, own := range e.early {
		e.beginFollower(c, own)
	}
	if phase != initmgr.Ready {
		return
	}
	if late := e.init.TimedOut(); len(late) > 0 {
		e.Log.Warn("start-up went on without some resources", "count", len(late), "what", Summary(late))
	}
	e.end(nil)
}

func (e *Env) end(err error) {
	if finish := e.finish; finish != nil {
		e.finish = nil
		finish(err)
	}
}

// arm keeps one timer for the next deadline, and one for the log line while anything is pending.
func (e *Env) arm(now time.Time) {
	if at := e.init.Deadline(); !at.Equal(e.timerAt) {
		e.timer.Stop()
		e.timerAt = at
		if !at.IsZero() {
			e.timer = e.Loop.AfterFunc(at.Sub(now), func() { e.timerAt = time.Time{}; e.touch(nil) })
		}
	}
	switch {
	case len(e.candidates) == 0 || e.Phase() == initmgr.Loading:
		e.reminder.Stop()
		e.reminder = nil
	case e.reminder == nil:
		e.remindLater()
	}
}
