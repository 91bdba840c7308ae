package xds

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/internal/proto/xdstp"
)

// A delta server learns what to remove from the claims in a type's first request (initial_resource_versions), and a
// server refuses a request that is too large. So that request gives up, in this order:
//
//  1. Versions. The server then sends those resources again.
//  2. Names. Subscriptions follow in later requests, and the server sends again what it still has. If something that
//     was left out does not come, the next stream claims it first, and the server says whether it has gone.

// maxRelistings bounds the doublings of the wait for what was left out.
const maxRelistings = 7

// leftOut tracks the held resources that a stream's first request had no room for.
type leftOut struct {
	entries  []*entry
	since    uint64    // the serial of the last response before the stream
	deadline time.Time // for the next of them to come; zero until the server has answered
}

func subscriptionSize(name string) int { return 1 + protowire.SizeBytes(len(name)) }

func claimSize(name, version string) int {
	return 1 + protowire.SizeBytes(subscriptionSize(name)+subscriptionSize(version))
}

// room is how many bytes a request of k's type has for names and versions.
func (k *kind) room() int {
	const framing = 32 // the tags and lengths of the other fields, and "*"
	return k.c.opts.MaxRequestSize - k.c.nodeSize - len(k.typ.URL) - framing
}

func (e *entry) claimable() bool { return e.held() && !e.refused() }

// listingSize is what e takes in a first request, without a version.
func (e *entry) listingSize() (size int) {
	if e.named > 0 {
		size = subscriptionSize(e.name)
	}
	if e.claimable() {
		size += claimSize(e.name, "")
	}
	return size
}

// byUrgency puts collections first, since their members are claimed, and then what has been held longest without a word
// from the server.
func byUrgency(a, b *entry) int {
	rank := func(e *entry) int {
		switch {
		case xdstp.Collection(e.name) == e.name:
			return 0
		case e.held():
			return 1
		}
		return 2
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.seen, b.seen))
}

// firstDeltaRequest subscribes, and says what is held.
func (k *kind) firstDeltaRequest() *request {
	entries, room, need := slices.Collect(maps.Values(k.entries)), k.room(), 0
	for _, e := range entries {
		need += e.listingSize()
	}
	whole := need <= room
	if whole {
		k.relistings = 0
	} else {
		slices.SortFunc(entries, byUrgency)
	}
	r := &request{typeURL: k.typ.URL, names: make([]string, 0, k.named+1), held: make(map[string]string, len(entries))}
	k.leftOut.since = k.serial
	for i, e := range entries {
		size := e.listingSize()
		if size > max(room, 0) && i > 0 {
			k.leaveOut(e)
			continue
		}
		room -= size
		k.list(e, r)
	}
	if whole {
		addVersions(r.held, entries, room)
	}
	slices.Sort(r.names)
	if k.wildcard && k.named > 0 {
		r.names = append(r.names, "*")
	}
	return r
}

func (k *kind) list(e *entry, r *request) {
	e.told = e.named > 0
	if e.told {
		r.names = append(r.names, e.name)
	}
	switch {
	case e.refused():
		k.unclaimed = append(k.unclaimed, e)
	case e.held():
		r.held[e.name] = ""
	}
}

func (k *kind) leaveOut(e *entry) {
	if e.named > 0 {
		k.touch(e)
	}
	if e.held() {
		k.leftOut.entries = append(k.leftOut.entries, e)
	}
}

// addVersions gives a version where the server may skip the resource if that version is current, as far as room goes.
func addVersions(held map[string]string, entries []*entry, room int) {
	for _, e := range entries {
		if !e.claimable() || !e.settled() {
			continue
		}
		if extra := claimSize(e.name, e.latest.version) - claimSize(e.name, ""); extra <= room {
			held[e.name] = e.latest.version
			room -= extra
		}
	}
}

// needsRelisting says whether the server has stopped sending, with some of what was left out still to come. A server that
// is only slow gets twice as long on each new stream.
func (k *kind) needsRelisting(now time.Time, wake *time.Time) bool {
	l := &k.leftOut
	if len(l.entries) == 0 || !k.answered || len(k.touched) > 0 || notYet(l.deadline, now, wake) {
		return false
	}
	before := len(l.entries)
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		return e.seen > l.since || !e.held() || k.entries[e.name] != e
	})
	switch {
	case len(l.entries) == 0:
		l.entries, k.relistings = nil, 0
		return false
	case len(l.entries) < before || l.deadline.IsZero():
		l.deadline = now.Add(resendTime << k.relistings)
		notYet(l.deadline, now, wake)
		return false
	}
	k.relistings = min(k.relistings+1, maxRelistings)
	return true
}
