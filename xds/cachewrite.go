package xds

import (
	"maps"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/xdstp"
)

const (
	// writeDelay gathers the changes of one push into one write.
	writeDelay = 500 * time.Millisecond
	// rewriteDelay follows a write that failed.
	rewriteDelay = 5 * time.Second
)

// run writes the file after each change, and once more when the client closes.
func (ca *cache) run() {
	c := ca.c
	failing := false
	for c.ctx.Err() == nil || len(ca.changed) > 0 {
		select {
		case <-ca.changed:
		case <-c.ctx.Done():
			continue
		}
		select {
		case <-time.After(writeDelay):
		case <-ca.urgent:
		case <-c.ctx.Done():
		}
		err := writeCache(c.opts.CacheFile, c.opts.Node.GetId(), ca.withoutCredentials(ca.snapshot()))
		if err != nil && !failing {
			c.log.Warn("the xDS cache cannot be written, and is of no use to a restart until it can", "file", c.opts.CacheFile, "error", err)
		}
		failing = err != nil
		if failing && backoff.Sleep(c.ctx, rewriteDelay) {
			ca.change()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ca.silence != nil {
		ca.silence.Stop()
	}
}

// snapshot collects every type, and takes the changes so far as written.
func (ca *cache) snapshot() (types []cachedType) {
	c := ca.c
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-ca.changed:
	default:
	}
	ca.prune()
	urls := slices.Collect(maps.Keys(ca.stored))
	for _, k := range c.kinds {
		urls = append(urls, k.typ.URL)
	}
	slices.Sort(urls)
	for _, url := range slices.Compact(urls) {
		if t := ca.collect(url); t.complete || len(t.resources) > 0 {
			types = append(types, t)
		}
	}
	return types
}

// withoutCredentials leaves out each resource that may hold one, which makes its type incomplete.
func (ca *cache) withoutCredentials(types []cachedType) []cachedType {
	for i := range types {
		t := &types[i]
		t.resources = slices.DeleteFunc(t.resources, func(r cachedResource) bool {
			b := r.body
			if !b.scanned {
				where := credential.Find(t.url, b.wire.Bytes())
				b.scanned, b.credential = true, where != ""
				if b.credential && !slices.Contains(ca.withheld, t.url) {
					ca.withheld = append(ca.withheld, t.url)
					ca.c.log.Warn("resources that may hold a credential are not cached, so a start will wait for the control plane",
						"type", t.url, "first", r.name, "because_of", where)
				}
			}
			if b.credential {
				t.lack(r.name)
			}
			return b.credential
		})
		t.dropPartialCollections()
	}
	return types
}

// lack records that a resource is left out.
func (t *cachedType) lack(name string) {
	t.complete = false
	if glob := xdstp.Collection(name); glob != "" {
		if t.partial == nil {
			t.partial = map[string]bool{}
		}
		t.partial[glob] = true
	}
}

// dropPartialCollections leaves out each xdstp collection that lacks a member, since the rest would pass for the whole.
func (t *cachedType) dropPartialCollections() {
	if t.partial != nil {
		t.resources = slices.DeleteFunc(t.resources, func(r cachedResource) bool { return t.partial[xdstp.Collection(r.name)] })
	}
}
