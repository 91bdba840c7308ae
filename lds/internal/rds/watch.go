package rds

import (
	"reflect"
	"sync"
	"weak"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
)

// Watch is one filter's interest in a route table. A filter that an update leaves unchanged belongs to two versions of
// its listener for a while, and both deliver to its Watch.
type Watch struct {
	Name, StatPrefix string
	Source           source.Ref
	Share            Share
	// Compile runs off the loop, one call at a time. If its report is usable, Commit may then be given the result, on the loop.
	Compile func(*routev3.RouteConfiguration) (result any, r config.Report)
	Commit  func(result any)

	mu     sync.Mutex
	latest *compilation // of the last table that was usable

	serving uint64 // the serial of the last table committed; owned by the loop, as is reloads
	reloads uint64
}

// Share is equal in watches that can use each other's results. Those with no Key share nothing.
type Share struct {
	Key    string
	Result reflect.Type
}

// compilation is what becomes of one version of a table.
type compilation struct {
	serial  uint64
	once    sync.Once
	result  any
	verdict *warm.Verdict
	err     error
}

// Use is one listener version's use of a Watch.
type Use struct {
	watch *Watch
	usage *warm.Usage[*table]
}

// Want makes c wait for the watch's table, and delivers its updates for as long as c's version lives.
func (m *Manager) Want(c *warm.Candidate, w *Watch) Use {
	return Use{w, m.feed.Want(c, warm.Use[*table]{
		Source: w.Source, Name: w.Name,
		Prepare: func(t *table) (warm.Prepared, error) { return w.prepare(t, m.env.Ignored) },
	})}
}

// Mention has a follower ask for the watch's table, and compiles nothing.
func (m *Manager) Mention(c *warm.Candidate, w *Watch) {
	if w.Name != "" {
		m.feed.Want(c, warm.Use[*table]{Source: w.Source, Name: w.Name, Apply: func(*table) error { return nil }})
	}
}

func (w *Watch) prepare(t *table, ignored *config.Log) (warm.Prepared, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.latest
	if c == nil || c.serial != t.serial {
		c = t.compilation(w.Share)
	}
	c.once.Do(func() { c.run(t, w, ignored) })
	if c.err != nil {
		return warm.Prepared{}, c.err
	}
	w.latest = c
	return warm.Prepared{Verdict: c.verdict, Commit: func() {
		if c.serial > w.serving { // the other version's delivery may have come first, even of a later table
			w.serving = c.serial
			w.reloads++
			w.Commit(c.result)
		}
	}}, nil
}

// compilation returns the one that another watch with this share has, or else a new one.
func (t *table) compilation(share Share) *compilation {
	if share.Key == "" {
		return &compilation{serial: t.serial}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.shared[share].Value(); c != nil {
		return c
	}
	if t.shared == nil {
		t.shared = map[Share]weak.Pointer[compilation]{}
	}
	c := &compilation{serial: t.serial}
	t.shared[share] = weak.Make(c)
	return c
}

func (c *compilation) run(t *table, w *Watch, ignored *config.Log) {
	cfg := t.spare.Swap(nil)
	if cfg == nil {
		cfg = new(routev3.RouteConfiguration)
		c.err = proto.Unmarshal(t.wire, cfg)
		if c.err != nil {
			return
		}
	}
	result, r := w.Compile(cfg)
	c.verdict, c.err = warm.Judge(r)
	if c.err == nil {
		c.result = result
		ignored.Note("route table", w.Name, r.Ignored())
	}
}
