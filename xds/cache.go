package xds

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

const (
	// silenceTime is how long the control plane gets to answer before the cache serves.
	silenceTime = 2 * time.Second
	// keepUnusedTime is how long the control plane must answer before cached resources that nobody asks for are dropped.
	keepUnusedTime = time.Minute
)

// cache keeps the accepted resources in a file, and serves watches from it while the control plane does not. Its methods
// are called under the client's lock, apart from load and those of cachewrite.go. Those that the client calls do nothing on nil.
type cache struct {
	c       *Client
	changed chan struct{}
	urgent  chan struct{}      // the change is not to wait for others
	stored  map[string]*stored // by type URL
	offline bool
	online  time.Time // since when the control plane answers; zero if it does not
	silence *time.Timer

	withheld []string // belongs to run: the types of which a resource has been left out
}

func newCache(c *Client) *cache {
	return &cache{c: c, changed: make(chan struct{}, 1), urgent: make(chan struct{}, 1), stored: map[string]*stored{}}
}

// stored holds the resources of one type that were read from the file, or left by its last watch. It is written back
// along with what is in use, so that a slow start or a shutdown does not empty the file.
type stored struct {
	version  string
	complete bool // it is the whole answer to a wildcard
	bodies   map[string]*body
	since    time.Time
	warned   bool // that it is incomplete
}

func newStored(t cachedType, since time.Time) *stored {
	s := &stored{version: t.version, complete: t.complete, bodies: make(map[string]*body, len(t.resources)), since: since}
	for _, r := range t.resources {
		s.bodies[r.name] = r.body
	}
	return s
}

func (ca *cache) load() {
	c, path := ca.c, ca.c.opts.CacheFile
	node, types, err := readCache(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case errors.Is(err, errDamaged):
		c.log.Warn("the xDS cache is set aside", "file", path+damagedSuffix, "error", errors.Join(err, os.Rename(path, path+damagedSuffix)))
	case err != nil:
		c.log.Warn("the xDS cache cannot be read", "file", path, "error", err)
	case node != c.opts.Node.GetId():
		c.log.Warn("the xDS cache is from another node, and is not used", "file", path, "node", node)
	case !changeable(path):
		c.log.Warn("the xDS cache is read-only, so it may be stale, and is not used", "file", path)
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, t := range types {
			ca.stored[t.url] = newStored(t, time.Time{})
		}
	}
}

// expect starts the wait for a stream's first response.
func (ca *cache) expect() {
	if ca == nil {
		return
	}
	if ca.silence != nil {
		ca.silence.Reset(silenceTime)
		return
	}
	ca.silence = time.AfterFunc(silenceTime, func() {
		c := ca.c
		c.mu.Lock()
		defer c.unlock()
		if s := c.stream; !c.closed && (s == nil || s.asked && !s.answered) {
			ca.setOffline(true)
		}
	})
}

func (ca *cache) setOffline(offline bool) {
	if ca == nil {
		return
	}
	ca.prune()
	ca.offline = offline
	if offline {
		ca.online = time.Time{}
		for _, k := range ca.c.kinds {
			ca.restore(k)
		}
	} else if ca.online.IsZero() {
		ca.online = time.Now()
	}
}

func (ca *cache) prune() {
	if !ca.online.IsZero() && time.Since(ca.online) > keepUnusedTime {
		maps.DeleteFunc(ca.stored, func(_ string, s *stored) bool { return time.Since(s.since) > keepUnusedTime })
	}
}

// restore gives k's watches what they wait for, if the cache is to serve.
func (ca *cache) restore(k *kind) {
	if ca == nil || !ca.offline || ca.stored[k.typ.URL] == nil {
		return
	}
	s := ca.stored[k.typ.URL]
	wildcard := k.wildcards > 0 && !k.complete && !k.partial
	if wildcard && !s.complete {
		wildcard = !k.typ.Overlapping
		if !s.warned {
			s.warned = true
			ca.c.later(slog.LevelWarn, "the xDS cache lacks some resources, so the wait for the control plane goes on", "type", k.typ.URL, "the_rest_is_used", wildcard)
		}
	}
	if wildcard {
		ca.serve(k, s)
		k.complete, k.partial = s.complete, !s.complete
		for _, w := range k.broad {
			if w.wildcard && w.listening() {
				w.tail().update = true
				w.eachUse((*use).replay)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.bodies)) {
		for _, w := range k.broad {
			if (wildcard || !w.wildcard) && w.covers(name) && (k.entries[name] == nil || !k.entries[name].gone) {
				k.entry(name).use(w)
			}
		}
		if e := k.entries[name]; e != nil {
			ca.restoreEntry(k, e)
		}
	}
}

func (ca *cache) restoreEntry(k *kind, e *entry) {
	if ca == nil || !ca.offline || e.latest != nil || e.gone || len(e.uses) == 0 {
		return
	}
	s := ca.stored[k.typ.URL]
	if s == nil || s.bodies[e.name] == nil {
		return
	}
	ca.serve(k, s)
	e.latest = s.bodies[e.name]
	e.latest.foreign = true
	for _, u := range e.uses {
		u.push(e.latest, 0)
	}
}

// serve prepares k for cached resources.
func (ca *cache) serve(k *kind, s *stored) {
	if ca.c.opts.Delta {
		k.resync() // the server must learn what is held, or it could not remove it
	}
	if k.received == "" {
		k.received = s.version
	}
	if !k.fromCache {
		k.fromCache, k.inexact = true, true
		ca.c.later(slog.LevelWarn, "the control plane does not answer; serving from the xDS cache", "type", k.typ.URL, "file", ca.c.opts.CacheFile)
	}
}

// change has the file rewritten soon.
func (ca *cache) change() {
	if ca != nil {
		signal(ca.changed)
	}
}

// hurry has the latest change written without the usual delay.
func (ca *cache) hurry() {
	if ca != nil {
		signal(ca.urgent)
	}
}

// replace records a new version of a name, or with nil its removal. The stored one must not outlive that, or it would
// come back once the name is unsubscribed from.
func (ca *cache) replace(k *kind, name string, b *body) {
	if ca == nil {
		return
	}
	ca.change()
	switch s := ca.stored[k.typ.URL]; {
	case s == nil || s.bodies[name] == nil:
	case b == nil:
		delete(s.bodies, name)
	case b.transient:
		glob := xdstp.Collection(name)
		maps.DeleteFunc(s.bodies, func(other string, _ *body) bool {
			return other == name || glob != "" && xdstp.Collection(other) == glob
		})
		s.complete = false
	case !b.wire.IsZero():
		s.bodies[name] = b
	}
}

// supersede drops what is stored of a type whose wildcard has been answered. Even an empty first answer is worth writing.
func (ca *cache) supersede(k *kind, first bool) {
	if ca != nil && (first || ca.stored[k.typ.URL] != nil) {
		delete(ca.stored, k.typ.URL)
		ca.change()
	}
}

// keep stores what k holds, before its last watch goes.
func (ca *cache) keep(k *kind) {
	if ca == nil {
		return
	}
	t := ca.collect(k.typ.URL)
	t.dropPartialCollections()
	ca.stored[k.typ.URL] = newStored(t, time.Now())
}

// collect lists what belongs in the file for one type, credentials aside.
func (ca *cache) collect(url string) cachedType {
	t := cachedType{url: url}
	if xdstype.ByURL(url).Secret {
		return t
	}
	if k := ca.c.kind(url); k != nil && k.tooLarge != nil && k.typ.Guards { // what is held may let through what is now denied
		return t
	}
	var entries map[string]*entry
	var old map[string]*body
	answered := false // so a stored member that a collection in use does not have has gone
	if s := ca.stored[url]; s != nil {
		t.version, t.complete, old = s.version, s.complete, s.bodies
	}
	if k := ca.c.kind(url); k != nil && len(k.watches) > 0 {
		entries, answered = k.entries, k.serial > 0
		t.complete = t.complete || slices.ContainsFunc(k.watches, func(w *watch) bool { return w.wildcard && w.delivered })
		t.version = cmp.Or(k.received, t.version)
	}
	for name, e := range entries {
		switch b := cmp.Or(e.kept(), old[name], e.rejectedBody()); {
		case e.gone:
		case b != nil && !b.transient:
			t.resources = append(t.resources, cachedResource{name, b.version, b})
		case b != nil, e.latest != nil && e.latest.wire.IsZero(): // not to be cached, or only the embedder has it
			t.lack(name)
		}
	}
	for name, b := range old {
		if entries[name] == nil && (!answered || entries[xdstp.Collection(name)] == nil) {
			t.resources = append(t.resources, cachedResource{name, b.version, b})
		}
	}
	return t
}

// kept returns a version of e that a watch uses, or nil. It prefers one that was applied though rejected, and else an
// older one to the latest, which the watch that holds the older may have rejected.
func (e *entry) kept() (b *body) {
	for _, u := range e.uses {
		switch {
		case u.kept == nil || u.kept.wire.IsZero():
		case u.kept.applied:
			return u.kept
		case b == nil || b == e.latest:
			b = u.kept
		}
	}
	return b
}

// rejectedBody returns the latest version if a watch has rejected it. With no better one it is cached, so that a restart
// meets the same rejection, and does not take the name for absent.
func (e *entry) rejectedBody() *body {
	if e.latest != nil && !e.latest.wire.IsZero() && slices.ContainsFunc(e.uses, func(u *use) bool { return u.rejected }) {
		return e.latest
	}
	return nil
}
