package upstream

import (
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/upstream/internal/outlier"
)

// ejections joins a set of hosts to outlier detection. Its timer runs only while there is traffic, or an ejection to end
// or forget.
type ejections struct {
	config   *outlier.Config
	sweeping atomic.Bool

	// The loop owns the rest.
	detector *outlier.Detector // nil until the first outcome
	timer    *loop.Timer       // nil between sweeps that are not needed
	due      *time.Time        // of the timer
}

// observe counts an outcome for or against a host. Call it on any goroutine.
func (v *Version) observe(h *Host, o outlier.Outcome) {
	b := v.balanced()
	if b == nil || b.ejections == nil {
		return
	}
	e := b.ejections
	streaks := e.config.Record(&h.usage().outlier, o)
	if streaks != 0 || !e.sweeping.Load() && !e.sweeping.Swap(true) {
		v.manager.loop.Post(func() { h.version.Load().balanced().judgeStreaks(h, streaks) })
	}
}

func (b *balanced) judgeStreaks(h *Host, streaks outlier.Streaks) {
	e := b.ejections
	if b.ended || e == nil {
		return
	}
	if e.detector == nil {
		e.detector = outlier.NewDetector(e.config, &b.cluster.count().rarely().outliers)
	}
	if e.timer == nil {
		b.sweepAfter(e.config.Interval)
	}
	if h.standing() != removed && e.detector.Judge(&h.usage().outlier, streaks, b.listing().size(), time.Now()) {
		b.ejectionChanged(h)
	}
	b.logOutliers(h)
}

func (b *balanced) sweepAfter(d time.Duration) {
	e := b.ejections
	e.sweeping.Store(true)
	e.timer, e.due = b.manager.loop.AfterFunc(d, b.sweep), new(time.Now().Add(d))
}

func (b *balanced) sweep() {
	e, members := b.ejections, b.members()
	var (
		hosts  []*Host
		states []*outlier.Host
		wasOut []bool
	)
	for _, m := range members {
		if u := m.Host.used.Load(); u != nil {
			hosts, states, wasOut = append(hosts, m.Host), append(states, &u.outlier), append(wasOut, u.outlier.Ejected())
		}
	}
	e.timer = nil
	if e.detector.Sweep(states, len(members), time.Now()) {
		b.sweepAfter(e.config.Interval)
	} else {
		e.sweeping.Store(false)
	}
	for i, h := range hosts {
		if h.ejected() != wasOut[i] {
			b.ejectionChanged(h)
		}
	}
	b.logOutliers(hosts...)
}

// endEjection lets a host that is ejected return before its time.
func (b *balanced) endEjection(h *Host) {
	b.ejections.detector.Recover(&h.usage().outlier, time.Now())
	b.ejectionChanged(h)
	b.logOutliers(h)
}

func (b *balanced) ejectionChanged(h *Host) {
	if h.ejected() {
		b.manager.options.Logger.Info("host ejected", "cluster", b.name, "host", h.Addr().String(), "cause", h.usage().outlier.Cause().String())
		b.hostFailed(h)
	} else {
		b.manager.options.Logger.Info("host returned from ejection", "cluster", b.name, "host", h.Addr().String())
	}
	b.healthChanged()
}

// readmit ends a host's ejection, and reports whether there was one.
func (b *balanced) readmit(h *Host) bool {
	return h.ejected() && b.ejections.detector.Return(&h.usage().outlier, time.Now())
}
