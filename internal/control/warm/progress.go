package warm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

const (
	remindStarting = 5 * time.Second // how often the log says what is pending, during start-up
	remindRunning  = time.Minute     // and afterwards
	slowestKept    = 10
	summaryLength  = 10
)

// Progress is a snapshot of start-up and of all that is warming.
type Progress struct {
	Phase    initmgr.Phase
	Timeline []PhaseStart // the phases entered so far
	Slowest  []Warmed     // the resources that took longest during start-up, slowest first
	Pending  []initmgr.Status
	TimedOut []initmgr.Status
	Notices  []Notice
}

// PhaseStart is when a phase began.
type PhaseStart struct {
	Phase initmgr.Phase
	At    time.Time
}

// Warmed is how long a resource took from its phase's start, or its own arrival, until it was active.
type Warmed struct {
	Key   initmgr.Key
	Began time.Time
	Took  time.Duration
}

type progress struct {
	timeline []PhaseStart
	slowest  []Warmed
}

func (p *progress) enter(phase initmgr.Phase, now time.Time) {
	p.timeline = append(p.timeline, PhaseStart{phase, now})
}

func (p *progress) warmed(w Warmed) {
	i, _ := slices.BinarySearchFunc(p.slowest, w, func(a, b Warmed) int { return cmp.Compare(b.Took, a.Took) })
	if w.Took > 0 && i < slowestKept {
		p.slowest = slices.Insert(p.slowest[:min(len(p.slowest), slowestKept-1)], i, w)
	}
}

// Progress describes start-up and all that is warming.
func (e *Env) Progress() Progress {
	return Progress{
		Phase: e.Phase(), Timeline: slices.Clone(e.progress.timeline), Slowest: slices.Clone(e.progress.slowest),
		Pending: e.explain(e.init.Pending()), TimedOut: e.init.TimedOut(), Notices: e.Notices(),
	}
}

// explain adds to each open wait the last error of the stream that should answer it.
func (e *Env) explain(list []initmgr.Status) []initmgr.Status {
	for _, s := range list {
		for i := range s.Waits {
			if w := &s.Waits[i]; w.Err == nil {
				w.Err = e.lastError(s.Key, w.Wait)
			}
		}
	}
	return list
}

func (e *Env) lastError(key initmgr.Key, what initmgr.Wait) error {
	if n := e.candidates[key].find(what); n != nil {
		return n.lastError()
	}
	return nil
}

func (e *Env) remindLater() {
	every, message := remindStarting, "start-up is waiting"
	if e.Phase() == initmgr.Ready {
		every, message = remindRunning, "still warming"
	}
	phase := e.Phase()
	e.reminder = e.Loop.AfterFunc(every, func() {
		if (phase == initmgr.Ready) == (e.Phase() == initmgr.Ready) {
			first, all := e.explain(e.init.FirstPending(summaryLength)), len(e.candidates)
			e.Log.Warn(message, "phase", e.Phase().String(), "pending", all, "what", summary(first, all))
		}
		e.remindLater()
	})
}

// Summary describes the first few entries on one line. It suits any goroutine.
func Summary(list []initmgr.Status) string { return summary(list, len(list)) }

func summary(list []initmgr.Status, all int) string {
	var texts []string
	for _, s := range list[:min(len(list), summaryLength)] {
		texts = append(texts, s.String())
	}
	if more := all - len(texts); more > 0 {
		texts = append(texts, "and "+strconv.Itoa(more)+" more")
	}
	return strings.Join(texts, "; ")
}
