package rds

import (
	"reflect"
	"sync"
	"sync/atomic"
	"weak"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
)

// Watch is one filter's interest in a route table. A filter that an update leaves unchanged belongs to two versions of
// its listener for a while, and both deliver to its Watch.
type Watch struct {
	Name, StatPrefix string
	Source           source.Ref
	Share            Share
	// Compile runs off the loop, one call at a time. Its report must include lacks, which are those of the table that were found
	// before, or nil. If the report is usable, Commit may then be given the result, on the loop.
	Compile func(table *routev3.RouteConfiguration, lacks error) (result any, r config.Report)
	Commit  func(result any)

	mu     sync.Mutex
	latest *compilation     // of the last table that was usable
	merged *compilation     // the same with virtual hosts from VHDS
	good   map[string]*host // those, by name

	hostSource atomic.Pointer[source.Ref] // of the table that serves

	serving edition // the last that was committed; owned by the loop, as is reloads
	reloads uint64
}

// Share is equal in watches that can use each other's results. Those with no Key share nothing.
type Share struct {
	Key    string
	Result reflect.Type
}

// edition is the serials of a table and of its virtual hosts from VHDS, which is 0 without them.
type edition struct{ serial, hosts uint64 }

func (e edition) follows(o edition) bool {
	return e.serial > o.serial || e.serial == o.serial && e.hosts > o.hosts
}

// compilation is what becomes of one edition of a table.
type compilation struct {
	edition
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
	var sequel *warm.Sequel // once a table has had vhds
	committed, follow := false, m.secrets.Follower(c)
	take := func(t *table, alone warm.Prepared) {
		follow(t.secrets)
		if t.hostSource != nil && sequel == nil {
			sequel = c.Sequel("VHDS", initmgr.Key{Kind: "route table", Name: w.Name})
			if committed {
				sequel.Replace(func(*warm.Candidate) {}, func() {}) // so that a timeout does not displace that table
			}
		}
		committed = true
		if sequel == nil {
			alone.Commit()
			return
		}
		// Closed parts do not wait for virtual hosts, unless the traffic of those that serve would meanwhile fall to wider ones.
		closeParts := func() {
			if alone.Verdict.Lacks() {
				alone.Commit()
			}
		}
		if w.serving.hosts == 0 && w.serving.serial != 0 {
			closeParts()
		}
		sequel.OnOverdue(closeParts)
		sequel.Replace(func(c *warm.Candidate) {
			if t.hostSource != nil {
				m.hosts.Want(c, warm.Use[*hosts]{
					Source: *t.hostSource, Name: w.Name,
					Prepare: func(all *hosts) (warm.Prepared, error) { return w.merge(t, all, m.env.Ignored) },
				})
			}
		}, alone.Commit)
	}
	return Use{w, m.feed.Want(c, warm.Use[*table]{Source: w.Source, Name: w.Name, Prepare: func(t *table) (warm.Prepared, error) {
		alone, err := w.prepare(t, m.env.Ignored)
		return warm.Prepared{Verdict: alone.Verdict, Commit: func() { take(t, alone) }}, err
	}})}
}

// Mention has a follower ask for the watch's table, and compiles nothing.
func (m *Manager) Mention(c *warm.Candidate, w *Watch) {
	if w.Name == "" {
		return
	}
	follow := m.secrets.Follower(c)
	m.feed.Want(c, warm.Use[*table]{Source: w.Source, Name: w.Name, Apply: func(t *table) error {
		follow(t.secrets)
		return nil
	}})
}

func (w *Watch) prepare(t *table, ignored *warm.IgnoredLog) (warm.Prepared, error) {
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
	return w.prepared(c, t), nil
}

func (w *Watch) prepared(c *compilation, t *table) warm.Prepared {
	return warm.Prepared{Verdict: c.verdict, Commit: func() {
		if c.follows(w.serving) { // the other version's delivery may have come first, even of a later table
			w.serving = c.edition
			w.reloads++
			w.hostSource.Store(t.hostSource)
			w.Commit(c.result)
		}
	}}
}

// compilation returns the one that another watch with this share has, or else a new one.
func (t *table) compilation(share Share) *compilation {
	if share.Key == "" {
		return &compilation{edition: edition{serial: t.serial}}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.shared[share].Value(); c != nil {
		return c
	}
	if t.shared == nil {
		t.shared = map[Share]weak.Pointer[compilation]{}
	}
	c := &compilation{edition: edition{serial: t.serial}}
	t.shared[share] = weak.Make(c)
	return c
}

func (c *compilation) run(t *table, w *Watch, ignored *warm.IgnoredLog) {
	cfg := t.spare.Swap(nil)
	if cfg == nil {
		cfg = new(routev3.RouteConfiguration)
		c.err = proto.Unmarshal(t.wire, cfg)
		if c.err != nil {
			return
		}
	}
	result, r := w.Compile(cfg, t.lacks)
	c.verdict, c.err = warm.Judge(r)
	if c.err == nil {
		c.result = result
		ignored.Note("route table", w.Name, r.Ignored())
	}
}
