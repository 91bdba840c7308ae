package xds

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/internal/base/parallel"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

// Watch subscribes to resources of type T, and calls fn for each update, one call at a time. The ACK or NACK waits for
// fn's result: nil accepts the update, a [ResourceError] or a join of them rejects those resources, and any other
// error or a panic rejects all of it. If the type has other watches, the wait ends after 5 s, and a rejection is sent
// when it comes. What fn rejects, removals too, is offered again with back-off. fn may run before Watch returns.
//
// T is a generated message type. The client itself rejects a resource that does not parse, or whose ValidateAll method
// fails. Each watch gets its own copy of a message.
func Watch[T proto.Message](c *Client, opts WatchOptions[T], fn func(Update[T]) error) (*Subscription, error) {
	var typ protoreflect.MessageType
	// Only a generated type can describe itself without a value.
	if protect(func() error { typ = (*new(T)).ProtoReflect().Type(); return nil }) != nil || fn == nil {
		return nil, errors.New("xds: a watch needs a callback and a generated message type")
	}
	parse := func(wire []byte) (T, error) {
		m := typ.New().Interface().(T) // typ is T's own type
		return m, proto.Unmarshal(wire, m)
	}
	w := newWatch(opts)
	if opts.Name != nil {
		w.nameOf = func(wire []byte) (string, error) {
			m, err := parse(wire)
			if err != nil {
				return "", err
			}
			return opts.Name(m), nil
		}
	}
	w.deliver = func(u Update[Packed], refuse func(*ResourceError)) error {
		return fn(withChanged(u, decode(u.Changed, parse, refuse)))
	}
	return c.add(w, "type.googleapis.com/"+string(typ.Descriptor().FullName()), opts.Names, opts.InitialVersions)
}

// WatchRaw is [Watch] without decoding. The byte slices may be shared with the client: fn may keep them, but not change them.
func WatchRaw(c *Client, typeURL string, opts WatchOptions[[]byte], fn func(Update[[]byte]) error) (*Subscription, error) {
	if fn == nil {
		return WatchPacked(c, typeURL, opts, nil)
	}
	return WatchPacked(c, typeURL, opts, func(u Update[Packed]) error {
		changed := slices.Grow([]Resource[[]byte](nil), len(u.Changed))
		for _, r := range u.Changed {
			changed = append(changed, Resource[[]byte]{Name: r.Name, Version: r.Version, Value: r.Value.Bytes()})
		}
		return fn(withChanged(u, changed))
	})
}

// Packed is a resource as the client holds it, which for a cluster takes a fraction of its size.
type Packed packed.Bytes

// Bytes returns what was sent, which nobody may change.
func (p Packed) Bytes() []byte { return packed.Bytes(p).Bytes() }

// WatchPacked is [WatchRaw] for a caller that keeps many clusters, and seldom reads them again.
func WatchPacked(c *Client, typeURL string, opts WatchOptions[[]byte], fn func(Update[Packed]) error) (*Subscription, error) {
	if fn == nil || !strings.Contains(typeURL, "/") || !utf8.ValidString(typeURL) {
		return nil, fmt.Errorf("xds: a watch needs a callback and a type URL such as %q", xdstype.Cluster.URL)
	}
	w := newWatch(opts)
	if opts.Name != nil {
		w.nameOf = func(wire []byte) (string, error) { return opts.Name(wire), nil }
	}
	w.deliver = func(u Update[Packed], _ func(*ResourceError)) error { return fn(u) }
	return c.add(w, typeURL, opts.Names, opts.InitialVersions)
}

func withChanged[T any](u Update[Packed], changed []Resource[T]) Update[T] {
	return Update[T]{Changed: changed, Unchanged: u.Unchanged, Removed: u.Removed, First: u.First, Incomplete: u.Incomplete, Version: u.Version}
}

func newWatch[T any](opts WatchOptions[T]) *watch {
	return &watch{
		wildcard: opts.Wildcard, partial: opts.Partial, ordered: opts.Ordered, holdReady: opts.HoldReady,
		onError: opts.OnError, synced: make(chan struct{}),
	}
}

// decode parses and validates resources, in parallel, and leaves out those that fail.
func decode[T proto.Message](raw []Resource[Packed], parse func([]byte) (T, error), refuse func(*ResourceError)) []Resource[T] {
	if len(raw) == 0 {
		return nil
	}
	out, errs := make([]Resource[T], len(raw)), make([]error, len(raw))
	parallel.For(len(raw), func(i int) {
		errs[i] = protect(func() error {
			m, err := parse(raw[i].Value.Bytes())
			if v, ok := proto.Message(m).(interface{ ValidateAll() error }); ok && err == nil {
				err = v.ValidateAll()
			}
			out[i] = Resource[T]{Name: raw[i].Name, Version: raw[i].Version, Value: m}
			return err
		})
	})
	good := out[:0]
	for i, err := range errs {
		if err != nil {
			refuse(&ResourceError{Name: raw[i].Name, Err: err, Final: true})
		} else {
			good = append(good, out[i])
		}
	}
	return good
}

func (c *Client) add(w *watch, typeURL string, names []string, versions map[string]string) (*Subscription, error) {
	if c == nil {
		return nil, errors.New("xds: the client is nil; a server without ads_config has none")
	}
	if i := slices.IndexFunc(names, badName); i >= 0 {
		return nil, fmt.Errorf("xds: %w", &ResourceError{Name: names[i], Err: errBadName})
	}
	for name, version := range versions {
		if badName(name) || !utf8.ValidString(version) {
			return nil, fmt.Errorf("xds: initial version %q of %w", version, &ResourceError{Name: name, Err: errBadName})
		}
	}
	if w.holdReady > 0 && c.opts.Gate != nil {
		w.release = c.opts.Gate(typeURL, w.holdReady)
	}
	c.mu.Lock()
	defer c.unlock()
	w.c = c
	if c.closed {
		w.end()
		return nil, ErrClosed
	}
	w.k = c.kind(typeURL)
	if w.k == nil {
		w.k = &kind{c: c, typ: xdstype.ByURL(typeURL), entries: map[string]*entry{}, awaiting: map[uint64]int{}}
		c.kinds = append(c.kinds, w.k)
	}
	w.join(names, versions)
	return &Subscription{w}, nil
}

// join adds w to its kind, and queues what the client already has for it.
func (w *watch) join(names []string, versions map[string]string) {
	k := w.k
	k.watches = append(k.watches, w)
	if k.nameOf == nil {
		k.nameOf = w.nameOf
	}
	if w.wildcard {
		k.broad = append(k.broad, w)
		k.wildcards++
		if k.wildcards == 1 {
			// Servers differ on "*" in mid-stream, and would not resend what an earlier wildcard has brought.
			k.resync()
			k.inexact = true
		}
	}
	w.seed(names, versions)
	if w.wildcard {
		if w.listening() {
			w.tail().update = true
		}
		w.attachCovered()
	}
	w.subscribe(names)
	if w.wildcard || len(w.globs) > 0 { // subscribe has seen to the names
		w.c.cache.restore(k)
	}
	w.fail(w.c.failure)
	// A delta server says nothing about versions that are still current.
	if !w.wildcard && len(names) > 0 && len(w.globs) == 0 && w.awaited == 0 && len(w.queue) == 0 {
		w.sync()
	}
}

// seed records what the embedder holds from an earlier run.
func (w *watch) seed(names []string, versions map[string]string) {
	if len(versions) == 0 {
		return
	}
	k := w.k
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[xdstp.Canonical(name)] = true
	}
	for name, version := range versions {
		key := xdstp.Canonical(name)
		if !w.wildcard && !wanted[key] && !wanted[xdstp.Collection(key)] {
			continue
		}
		if e := k.entries[key]; e == nil || e.latest == nil {
			k.resync()
		}
		e := k.entry(key)
		u, _ := e.use(w)
		u.spell(name)
		u.kept = &body{version: version}
		switch {
		case e.latest == nil:
			e.latest, e.gone = u.kept, false
			for _, other := range k.broad {
				if other.covers(key) {
					e.use(other)
				}
			}
		case e.latest.wire.IsZero() && e.latest.version == version:
			u.kept = e.latest
		default:
			u.replay()
		}
	}
}

// attachCovered gives w a use of each held resource that its wildcard or collections cover.
func (w *watch) attachCovered() {
	for _, e := range w.k.entries {
		if e.latest != nil && w.covers(e.name) {
			if u, added := e.use(w); added {
				u.replay()
			}
		}
	}
}

// replay gives a new use what the client knows of its name.
func (u *use) replay() {
	switch e := u.e; {
	case e.latest != nil && e.latest.wire.IsZero():
		u.w.k.resync() // only another watch has the bytes
	case e.latest != nil, e.gone:
		u.push(e.latest, 0)
		u.w.reportTooLarge()
	}
	if u.e.err == nil {
		return
	}
	if u.awaited && u.e.latest == nil && u.w.listening() {
		u.arrive()
		u.w.tail().update = true
	}
	u.w.report(&ResourceError{Name: u.name(), Err: u.e.err})
}
