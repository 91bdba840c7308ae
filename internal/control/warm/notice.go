package warm

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/stats"
)

// maxNoticesLogged limits the lines that one update of one resource adds to the log.
const maxNoticesLogged = 20

// Notice is a part of a resource that is closed, or a filter that is skipped although it might have denied something.
type Notice struct {
	Resource initmgr.Key
	Closed   bool
	Part     string // empty for a skipped filter
	Cause    string
}

// String is the notice as one line.
func (n Notice) String() string {
	if n.Closed {
		return n.Resource.String() + ": " + n.Part + " is closed: " + n.Cause
	}
	return n.Resource.String() + ": " + n.Cause
}

// Reviewer is a [Driver] that has more to do when parts are closed than to activate the version that has them.
type Reviewer[V any] interface {
	// Review is called at the end of each batch that changed the pair, if that has or had a verdict, or an update that is
	// rejected, withheld or overdue. The pair is empty if the name is gone. Review returns the parts that it has closed beside
	// those that the versions' verdicts list.
	Review(p *Pair[V]) []config.Closed
}

// Posting holds notices that come from no update.
type Posting struct{ notices []Notice }

func (p *Posting) review() []Notice { return p.notices }

// Post replaces the notices of p when this batch ends. Call it on the loop.
func (e *Env) Post(p *Posting, notices []Notice) {
	p.notices = notices
	e.reconsider(p)
}

// subject is a pair, a sequel, the entry of a feed, or a posting.
type subject interface{ review() []Notice }

// noticeBoard holds the notices that are in force.
type noticeBoard struct {
	posted map[subject][]Notice
	queue  []subject // changed in this batch
	queued map[subject]bool

	closed, skipped *atomic.Int64 // gauges of what is posted
}

func newNoticeBoard(scope *stats.Scope) noticeBoard {
	return noticeBoard{
		posted: map[subject][]Notice{}, closed: scope.Gauge("server.closed_parts"), skipped: scope.Gauge("server.skipped_filters"),
	}
}

// count adds each of the notices to its gauge, times a sign.
func (b *noticeBoard) count(notices []Notice, sign int64) {
	for _, n := range notices {
		if n.Closed {
			b.closed.Add(sign)
		} else {
			b.skipped.Add(sign)
		}
	}
}

// reconsider has s reviewed when this batch ends.
func (e *Env) reconsider(s subject) {
	b := &e.board
	if b.queued == nil {
		b.queued = map[subject]bool{}
		e.Loop.At(loop.Review, e.review)
	}
	if !b.queued[s] {
		b.queued[s] = true
		b.queue = append(b.queue, s)
	}
}

func (e *Env) review() {
	b := &e.board
	queue := b.queue
	b.queue, b.queued = nil, nil
	for _, s := range queue {
		notices := slices.Clone(s.review())
		order.Sort(notices, compareNotices)
		notices = slices.Compact(notices)
		e.logChanges(b.posted[s], notices)
		b.count(notices, 1)
		b.count(b.posted[s], -1)
		if len(notices) == 0 {
			delete(b.posted, s)
		} else {
			b.posted[s] = notices
		}
	}
}

func (e *Env) logChanges(before, now []Notice) {
	logged := 0
	for _, n := range now {
		if _, known := slices.BinarySearchFunc(before, n, compareNotices); known {
			continue
		}
		logged++
		switch {
		case logged > maxNoticesLogged:
		case n.Closed:
			e.Log.Warn("a part of the configuration is closed to traffic", "resource", n.Resource.String(), "part", n.Part, "cause", n.Cause)
		default:
			e.Log.Warn("a skipped filter protects nothing", "resource", n.Resource.String(), "cause", n.Cause)
		}
	}
	if logged > maxNoticesLogged {
		e.Log.Warn("the status page lists more closed parts or skipped filters", "resource", now[0].Resource.String(), "more", logged-maxNoticesLogged)
	}
	isClosed := func(n Notice) bool { return n.Closed }
	if !e.closed && slices.ContainsFunc(before, isClosed) && !slices.ContainsFunc(now, isClosed) {
		e.Log.Info("no part is closed any more", "resource", before[0].Resource.String())
	}
}

// Notices lists the closed parts and the skipped filters, by resource.
func (e *Env) Notices() (all []Notice) {
	for _, notices := range e.board.posted {
		all = append(all, notices...)
	}
	order.Sort(all, compareNotices)
	return all
}

func compareNotices(a, b Notice) int {
	return cmp.Or(cmp.Compare(a.Resource.Kind, b.Resource.Kind), cmp.Compare(a.Resource.Name, b.Resource.Name),
		cmp.Compare(a.Part, b.Part), cmp.Compare(a.Cause, b.Cause))
}

// notices appends those of a verdict, which may be nil.
func (v *Verdict) notices(list []Notice, resource initmgr.Key) []Notice {
	if v == nil {
		return list
	}
	for _, c := range v.Closed {
		list = append(list, Notice{Resource: resource, Closed: true, Part: c.Part, Cause: c.Cause.Error()})
	}
	for _, f := range v.Skipped {
		list = append(list, Notice{Resource: resource, Cause: f.Error()})
	}
	return list
}

func (p *Pair[V]) review() (list []Notice) {
	p.reviewed = p.troubled()
	for _, v := range [...]*Version[V]{p.Active, p.Warming} {
		if v != nil {
			list = v.verdict.notices(list, p.key())
		}
	}
	if reviewer, ok := p.set.driver.(Reviewer[V]); ok {
		closed := reviewer.Review(p)
		if closed != nil {
			p.cacheWithheld()
		}
		list = (&Verdict{Closed: closed}).notices(list, p.key())
	}
	return list
}

func (e *entry[T]) review() (list []Notice) {
	seen := map[*Verdict]bool{} // users that share their result share its verdict
	for _, u := range e.users {
		if !seen[u.verdict] {
			seen[u.verdict] = true
			list = u.verdict.notices(list, initmgr.Key{Kind: e.stream.feed.opts.Kind, Name: e.state.Name})
		}
	}
	return list
}
