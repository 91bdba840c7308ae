package xds

import (
	"bytes"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

// kind is all that the client knows of one resource type.
type kind struct {
	c        *Client
	typ      *xdstype.Type
	entries  map[string]*entry // by canonical name
	watches  []*watch
	broad    []*watch                     // those with a wildcard, or that have had a collection
	nameOf   func([]byte) (string, error) // nil for the default
	awaiting map[uint64]int               // by serial, the batches that the answers from that response on wait for
	size     int                          // resources in the last response
	packer   packed.Packer

	wildcards   int    // how many of the watches are
	named       int    // entries that some watch names
	complete    bool   // entries has had the answer to the wildcard
	partial     bool   // entries has had a part of that answer, from the cache
	fromCache   bool   // entries has had cached resources, and no response since
	serial      uint64 // counts responses
	received    string // the version of the last response
	accepted    string // SotW: the version that requests carry
	inexact     bool   // SotW: what is held is not exactly that version
	lastNACK    lastNACK
	relistings  int    // delta: new streams in a row that were opened to claim what did not fit
	tooLarge    error  // matches ErrTooLarge if the latest response was, or else is nil
	loggedError string // the last that the server sent for a resource
	streamState
}

// streamState is the state of one type on the current stream.
type streamState struct {
	started  bool // the first request has been made
	wildcard bool // the server was asked for everything
	answered bool
	faulty   bool      // the client itself has rejected something in the last response
	nacked   bool      // the last answer that was sent
	nonce    string    // of the last response
	answers  []*answer // not yet sent, oldest first
	touched  []*entry  // whose subscription may differ from what the server was told

	names       []string  // SotW: what the server was told. Requests share it, so it is only appended to.
	echoDue     time.Time // SotW: when a server that resends what is rejected should have done so again, or zero
	unconfirmed bool      // SotW: names has changed since the last ACK
	again       bool      // SotW: send names again, since a server may have dropped them along with a NACK

	unclaimed []*entry            // delta: rejected on an earlier stream, and gone unless the first response has them
	aliases   map[string][]string // delta: the subscribed aliases of each true name
	leftOut   leftOut             // delta
	resends   resends
}

// body is one version of a resource. Its bytes never change.
type body struct {
	wire      packed.Bytes // zero if only the embedder has the bytes
	version   string
	foreign   bool // the version does not come from the current server under this name, so it is never claimed
	transient bool // has a TTL or must not be cached
	selfNamed bool // wire is well formed, and its field 1 is the name under which it is held
	applied   bool // a watch has rejected it, and uses it all the same

	scanned, credential bool // belong to the cache's goroutine
}

// entry is one name. It exists while a watch uses it, and until the server has been told that none does. So a name that
// is dropped and added between two requests keeps its resource, which the server would not send again.
type entry struct {
	name    string
	latest  *body        // nil while awaited or removed
	err     *serverError // what the server has said in place of the resource, or nil
	uses    []*use
	expiry  *expiry
	seen    uint64 // the serial of the last response that mentioned it
	named   int32  // uses that subscribe to it by name
	told    bool   // the server was asked for it by name, on this stream
	touched bool   // is in kind.touched
	gone    bool   // was removed, and has not come back
}

// use is one watch's view of one entry.
type use struct {
	w        *watch
	e        *entry
	kept     *body  // what the watch holds: the last that it accepted
	prior    *body  // with a cache: what it held before the last delivery, and goes back to on Reject
	queued   *batch // the last batch that has an item for this use, until it is taken
	notes    *notes // nil until it has any
	index    int32  // of that item
	slot     int32  // in watch.uses
	named    bool   // otherwise a wildcard or a collection covers it
	awaited  bool   // counts in watch.awaited
	rejected bool   // the last delivery was
	applied  bool   // and is in use all the same
	retried  bool   // the last delivery was a repeat of the client's own
	retryDue bool   // it is to be offered again
	resend   bool   // its next delivery counts as a change, whatever its bytes
	dropped  bool   // is no longer in entry.uses
}

// notes is what few uses have.
type notes struct {
	spelling string // of the name, if the watch's is not the canonical one
	reason   string // set while the use is rejected
}

func (u *use) noted() *notes {
	if u.notes == nil {
		u.notes = new(notes)
	}
	return u.notes
}

// name is as the watch spells it.
func (u *use) name() string {
	if u.notes != nil && u.notes.spelling != "" {
		return u.notes.spelling
	}
	return u.e.name
}

func (u *use) spell(name string) {
	if name != u.name() {
		u.noted().spelling = name
	}
}

// keep returns a resource's bytes in a form that outlasts the response.
func (k *kind) keep(res *xdswire.Resource) packed.Bytes {
	switch {
	case k.typ.Alike:
		return k.packer.Pack(res.Body)
	case res.Copied:
		return packed.Of(res.Body)
	}
	return packed.Of(bytes.Clone(res.Body))
}

func (k *kind) wanted() bool { return k.wildcards > 0 || k.named > 0 }

func (k *kind) entry(name string) *entry {
	e := k.entries[name]
	if e == nil {
		e = &entry{name: name}
		k.entries[name] = e
	}
	return e
}

// touch has the sender compare e's subscription with what the server was told.
func (k *kind) touch(e *entry) {
	if k.started && !e.touched {
		e.touched = true
		k.touched = append(k.touched, e)
	}
}

// forget deletes e, unless it is used or the server still sends it.
func (k *kind) forget(e *entry) {
	if len(e.uses) > 0 || e.told || k.entries[e.name] != e {
		return
	}
	delete(k.entries, e.name)
	k.c.expiries.clear(e)
	if k.started && e.latest != nil {
		k.resends.note(e.name, true)
	}
}

// reconcile returns the changes of subscription that fit in room bytes, and at least one, and takes them as told.
func (k *kind) reconcile(now time.Time, room int) (add, drop []string) {
	touched := k.touched
	k.touched = nil
	for i, e := range touched {
		room -= subscriptionSize(e.name)
		if room < 0 && len(add)+len(drop) > 0 {
			k.touched = touched[i:]
			break
		}
		switch want := e.named > 0; {
		case want && !e.told:
			add = append(add, e.name)
			if e.latest == nil && k.resends.thrownAway(e) {
				k.resends.await(e, now)
				k.accepted = "" // which makes most SotW servers send everything again
			}
		case !want && e.told:
			drop = append(drop, e.name)
			k.resends.note(e.name, false)
			k.resends.droppedAt = now
		}
		e.touched, e.told = false, e.named > 0
		k.forget(e)
	}
	slices.Sort(add)
	slices.Sort(drop)
	return add, drop
}

// disconnect forgets the stream.
func (k *kind) disconnect() {
	if !k.started {
		return
	}
	k.inexact = k.inexact || len(k.answers) > 0
	k.streamState = streamState{}
	for _, e := range k.entries {
		e.told, e.touched = false, false
		k.forget(e)
	}
}

// resync replaces the stream, if it has asked for the type: only a first request can say what is held.
func (k *kind) resync() {
	if k.started {
		k.c.replaceStream(errResync)
	}
}

func (e *entry) useBy(w *watch) *use {
	for _, u := range e.uses {
		if u.w == w {
			return u
		}
	}
	return nil
}

// use returns w's use of e, and whether it is new.
func (e *entry) use(w *watch) (u *use, added bool) {
	if u := e.useBy(w); u != nil {
		return u, false
	}
	u = &use{w: w, e: e, slot: int32(len(w.uses))}
	e.uses, w.uses = append(e.uses, u), append(w.uses, u)
	return u, true
}

// held says whether the client or a watch has the resource, so that its removal matters.
func (e *entry) held() bool {
	return e.latest != nil || slices.ContainsFunc(e.uses, func(u *use) bool { return u.kept != nil })
}

// settled says whether every watch holds the latest version, so that a server need not send it again.
func (e *entry) settled() bool {
	return e.latest != nil && !e.latest.foreign &&
		!slices.ContainsFunc(e.uses, func(u *use) bool { return u.kept != e.latest || u.rejected })
}

// refused says whether no watch holds, or is about to hold, any version: each has rejected all that it saw.
func (e *entry) refused() bool {
	return !slices.ContainsFunc(e.uses, func(u *use) bool { return !u.rejected || u.kept != nil || u.queued != nil })
}

// setNamed subscribes or unsubscribes u by name.
func (u *use) setNamed(named bool) {
	if u.named == named {
		return
	}
	k, e := u.w.k, u.e
	u.named = named
	if named {
		e.named++
		if e.named == 1 {
			k.named++
		}
	} else {
		u.arrive()
		e.named--
		if e.named == 0 {
			k.named--
		}
	}
	k.touch(e)
}

// arrive ends the wait for u's first delivery.
func (u *use) arrive() {
	if u.awaited {
		u.awaited = false
		u.w.awaited--
	}
}

// drop ends u. Its queued items are skipped.
func (u *use) drop() {
	u.setNamed(false)
	u.dropped = true
	u.e.uses = without(u.e.uses, u)
	w, last := u.w, len(u.w.uses)-1
	w.uses[u.slot], w.uses[last].slot = w.uses[last], u.slot
	w.uses[last], w.uses = nil, w.uses[:last]
	w.k.forget(u.e)
}

// tidy drops u if nothing keeps it: it is not named, and either not covered or about a resource that has gone.
func (u *use) tidy() {
	if u.named || u.dropped {
		return
	}
	if !u.w.covers(u.e.name) || u.e.latest == nil && u.kept == nil && u.queued == nil && !u.retryDue {
		u.drop()
	}
}
