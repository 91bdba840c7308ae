package upstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// watcher runs the watches of an [extension.Watched] source, and joins what they find.
type watcher struct {
	set     *balanced
	what    string
	timeout time.Duration
	logical assignment.Address // the identity of the only host; zero if addresses tell hosts apart
	awaited bool               // warming waits for the watches

	// The loop owns the rest.
	parts    []part
	cancel   context.CancelFunc // nil until started
	report   func(error)        // set while warming waits
	changed  bool               // a part has other endpoints than were last joined
	settling bool
}

type part struct {
	watch     extension.Watch        // nil if it is fixed
	endpoints *assignment.Assignment // nil until the first
	err       error                  // since the last endpoints
	timer     *loop.Timer
}

func newWatcher(set *balanced, s extension.Watched, wait bool, r config.Report) *watcher {
	w := &watcher{set: set, what: cmp.Or(s.What, "hosts"), timeout: cmp.Or(max(s.Timeout, 0), 15*time.Second), parts: make([]part, len(s.Parts))}
	if s.Logical != "" {
		w.logical = assignment.NamedAddress(s.Logical, 0)
	}
	for i, p := range s.Parts {
		if p.Watch != nil {
			w.parts[i].watch, w.awaited = p.Watch, wait
			continue
		}
		var err error
		w.parts[i].endpoints, err = set.accept(p.Fixed)
		if r.Err() == nil {
			r.Fail("cluster_type", err)
		}
	}
	return w
}

func (w *watcher) start() {
	if w.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(w.set.manager.ctx)
	w.cancel = cancel
	for i := range w.parts {
		if p := &w.parts[i]; p.watch != nil {
			w.run(ctx, p)
		}
	}
}

func (w *watcher) stop() {
	if w.cancel != nil {
		w.cancel()
	}
	for i := range w.parts {
		w.parts[i].timer.Stop()
	}
}

func (w *watcher) run(ctx context.Context, p *part) {
	l := w.set.manager.loop
	w.set.cluster.count().rarely().watches.attempts++
	set := func(a *assignment.Assignment) error {
		a, err := w.set.accept(a)
		if err == nil {
			l.Do(func() { w.take(p, a) }) // which also keeps a busy watch from flooding the loop
		}
		return err
	}
	l.Go(func(context.Context) {
		again, err := guard.Until(ctx, func() (time.Duration, error) { return p.watch(ctx, set) })
		l.Post(func() {
			if w.set.ended {
				return
			}
			again = max(cmp.Or(again, 5*time.Second), time.Millisecond)
			if err != nil {
				w.fail(p, err)
			}
			if pool.IsLocalFault(err) { // so that hosts are current soon after a shortage
				again = min(again, time.Second)
			}
			p.timer = l.AfterFunc(again, func() { w.run(ctx, p) })
		})
	})
}

func (w *watcher) take(p *part, a *assignment.Assignment) {
	if w.set.ended {
		return
	}
	c := w.set.cluster
	c.count().rarely().watches.successes++
	if a.Len() == 0 {
		c.updates.empty++
	}
	p.err = nil
	if a.Equal(p.endpoints) {
		c.updates.noRebuild++
		return
	}
	p.endpoints, w.changed = a, true
	w.settleLater()
}

func (w *watcher) fail(p *part, err error) {
	w.set.cluster.count().rarely().watches.failures++
	if p.err == nil {
		w.set.manager.options.Logger.Warn("looking for hosts failed", "cluster", w.set.name, "source", w.what, "error", err)
	}
	p.err = err
	if w.report != nil {
		w.settleLater()
	}
}

// settleLater has the hosts rebuilt once for all that a batch brings.
func (w *watcher) settleLater() {
	if !w.settling {
		w.settling = true
		w.set.manager.loop.At(loop.Publish, w.settle)
	}
}

func (w *watcher) settle() {
	w.settling = false
	if w.set.ended {
		return
	}
	if w.changed {
		w.changed, w.set.assigned = false, w.merge()
		w.set.reconcile()
	}
	if w.report != nil {
		w.reportProgress()
	}
}

func (w *watcher) reportProgress() {
	var failure error
	failed := 0
	for i := range w.parts {
		switch p := &w.parts[i]; {
		case p.endpoints != nil:
		case p.err == nil:
			return
		default:
			failure = cmp.Or(failure, p.err)
			failed++
		}
	}
	report := w.report
	switch {
	case failed == 0:
		w.report = nil
	case failed > 1:
		failure = fmt.Errorf("%w, and %d more", failure, failed-1)
	}
	report(failure)
}

func (w *watcher) merge() *assignment.Assignment {
	all := assignment.Empty(w.set.name)
	for i := len(w.parts) - 1; i >= 0; i-- {
		if a := w.parts[i].endpoints; a != nil {
			all.Policy = a.Policy
		}
	}
	for i := range w.parts {
		if a := w.parts[i].endpoints; a != nil {
			all.Groups = append(all.Groups, a.Groups...)
		}
	}
	return all
}
