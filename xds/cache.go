package xds

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/proto/redact"
)

const (
	// silenceTime is how long the control plane gets to answer before the cache serves.
	silenceTime = 2 * time.Second
	// writeDelay gathers the changes of one push into one write.
	writeDelay = 500 * time.Millisecond
	// stashTime is how long the control plane must answer before cached resources that nobody asks for are dropped.
	stashTime = time.Minute
)

// cache keeps the accepted resources in a file, and serves watches from it while the control plane does not. Its methods
// are called under the client's lock, apart from load, run and write. Those that the client calls do nothing on nil.
type cache struct {
	c       *Client
	changed chan struct{}
	stash   map[string]*stash // by type URL
	offline bool
	online  time.Time // since when the control plane answers; zero if it does not
	silence *time.Timer

	withheld []string // belongs to run: the types of which a resource has been left out
}

// stash holds the resources of one type that were read from the file, or left by its last watch. It is written back
// along with what is in use, so that a slow start or a shutdown does not empty the file.
type stash struct {
	version  string
	complete bool // it is the answer to a wildcard
	bodies   map[string]*body
	since    time.Time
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
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, t := range types {
			s := &stash{version: t.version, complete: t.complete, bodies: make(map[string]*body, len(t.resources))}
			for _, r := range t.resources {
				s.bodies[r.name] = r.body
			}
			ca.stash[t.url] = s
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
	if ca.offline = offline; offline {
		ca.online = time.Time{}
		for _, k := range ca.c.kinds {
			ca.restore(k)
		}
	} else if ca.online.IsZero() {
		ca.online = time.Now()
	}
}

func (ca *cache) prune() {
	if !ca.online.IsZero() && time.Since(ca.online) > stashTime {
		maps.DeleteFunc(ca.stash, func(_ string, s *stash) bool { return time.Since(s.since) > stashTime })
	}
}

// restore gives k's watches what they wait for, if the cache is to serve.
func (ca *cache) restore(k *kind) {
	if ca == nil || !ca.offline || ca.stash[k.url] == nil {
		return
	}
	s := ca.stash[k.url]
	whole := k.wildcards > 0 && !k.complete && s.complete
	if whole {
		ca.serve(k, s)
		k.complete = true
		for _, w := range k.broad {
			if w.wildcard && w.listening() {
				w.tail().update = true
				w.eachUse((*use).replay)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.bodies)) {
		for _, w := range k.broad {
			if (whole || !w.wildcard) && w.covers(name) && (k.entries[name] == nil || !k.entries[name].gone) {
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
	s := ca.stash[k.url]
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
func (ca *cache) serve(k *kind, s *stash) {
	if ca.c.opts.Delta {
		k.resync() // the server must learn what is held, or it could not remove it
	}
	if k.received == "" {
		k.received = s.version
	}
	if !k.fromCache {
		k.fromCache, k.tainted = true, true
		ca.c.later(slog.LevelWarn, "the control plane does not answer; serving from the xDS cache", "type", k.url, "file", ca.c.opts.CacheFile)
	}
}

// change has the file rewritten soon.
func (ca *cache) change() {
	if ca != nil {
		signal(ca.changed)
	}
}

// supersede drops the stash of a type whose wildcard has been answered. Even an empty first answer is worth writing.
func (ca *cache) supersede(k *kind, first bool) {
	if ca != nil && (first || ca.stash[k.url] != nil) {
		delete(ca.stash, k.url)
		ca.change()
	}
}

// keep stashes what k holds, before its last watch goes.
func (ca *cache) keep(k *kind) {
	if ca == nil {
		return
	}
	t := ca.collect(k.url)
	s := &stash{version: t.version, complete: t.complete, bodies: make(map[string]*body, len(t.resources)), since: time.Now()}
	for _, r := range t.resources {
		s.bodies[r.name] = r.body
	}
	ca.stash[k.url] = s
}

// collect lists what belongs in the file for one type.
func (ca *cache) collect(url string) cachedType {
	t := cachedType{url: url}
	if url == secretType {
		return t
	}
	var entries map[string]*entry
	if s := ca.stash[url]; s != nil {
		t.version, t.complete = s.version, s.complete
	}
	if k := ca.c.kind(url); k != nil && len(k.watches) > 0 {
		entries = k.entries
		t.complete = t.complete || slices.ContainsFunc(k.watches, func(w *watch) bool { return w.wildcard && w.delivered })
		if k.received != "" {
			t.version = k.received
		}
	}
	for name, e := range entries {
		if b := e.kept(); b != nil && !b.transient {
			t.resources = append(t.resources, cachedResource{name, b.version, b})
		}
	}
	if s := ca.stash[url]; s != nil {
		for name, b := range s.bodies {
			if e := entries[name]; e == nil || !e.gone && e.kept() == nil {
				t.resources = append(t.resources, cachedResource{name, b.version, b})
			}
		}
	}
	return t
}

// kept returns a version of e that a watch has accepted, or nil. It prefers an older one to the latest, which the watch
// that holds the older may have rejected.
func (e *entry) kept() (b *body) {
	for _, u := range e.uses {
		if u.kept != nil && u.kept.wire != nil && (b == nil || b == e.latest) {
			b = u.kept
		}
	}
	return b
}

// run writes the file after each change, and once more when the client closes.
func (ca *cache) run() {
	c := ca.c
	var logged bool
	for c.ctx.Err() == nil || len(ca.changed) > 0 {
		select {
		case <-ca.changed:
		case <-c.ctx.Done():
			continue
		}
		sleep(c.ctx, writeDelay)
		err := ca.write()
		if err != nil && !logged {
			c.log.Warn("the xDS cache cannot be written", "file", c.opts.CacheFile, "error", err)
		}
		if logged = err != nil; logged && sleep(c.ctx, 10*writeDelay) {
			ca.change()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ca.silence != nil {
		ca.silence.Stop()
	}
}

func (ca *cache) write() error {
	c := ca.c
	c.mu.Lock()
	select {
	case <-ca.changed:
	default:
	}
	ca.prune()
	urls := slices.Collect(maps.Keys(ca.stash))
	for _, k := range c.kinds {
		urls = append(urls, k.url)
	}
	slices.Sort(urls)
	var types []cachedType
	for _, url := range slices.Compact(urls) {
		if t := ca.collect(url); t.complete || len(t.resources) > 0 {
			types = append(types, t)
		}
	}
	c.mu.Unlock()

	for i := range types {
		t := &types[i]
		t.resources = slices.DeleteFunc(t.resources, func(r cachedResource) bool {
			if b := r.body; !b.judged {
				b.judged, b.secret = true, redact.Contains(t.url, b.wire)
			}
			if r.body.secret && !slices.Contains(ca.withheld, t.url) {
				ca.withheld = append(ca.withheld, t.url)
				c.log.Warn("resources that hold a secret inline are not cached, and will be missing after a start without the control plane",
					"type", t.url, "first", r.name)
			}
			return r.body.secret
		})
	}
	return writeCache(c.opts.CacheFile, c.opts.Node.GetId(), types)
}
