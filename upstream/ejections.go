package upstream

import (
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/upstream/internal/outlier"
)

// ejections joins a version to outlier detection. Its timer runs only while there is traffic, or an ejection to end or
// forget.
type ejections struct {
	config   *outlier.Config
	sweeping atomic.Bool

	// The loop owns the rest.
	detector *outlier.Detector // nil until the first outcome
	timer    *loop.Timer       // nil between sweeps that are not needed
}

// observe counts an outcome for or against a host. Call it on any goroutine.
func (v *Version) observe(h *Host, o outlier.Outcome) {
	e := v.ejections
	if e == nil {
		return
	}
	streaks := e.config.Record(&h.usage().outlier, o)
	if streaks != 0 || !e.sweeping.Load() && !e.sweeping.Swap(true) {
		v.manager.loop.Post(func() { v.judgeStreaks(h, streaks) })
	}
}

func (v *Version) judgeStreaks(h *Host, streaks outlier.Streaks) {
	if v.closed {
		return
	}
	e := v.ejections
	if e.detector == nil {
		e.detector = outlier.NewDetector(e.config, &v.cluster.count().outliers)
	}
	if e.timer == nil {
		e.sweeping.Store(true)
		e.timer = v.manager.loop.AfterFunc(e.config.Interval, v.sweep)
	}
	if !h.gone.Load() && e.detector.Judge(&h.usage().outlier, streaks, len(v.members()), time.Now()) {
		v.ejectionChanged(h)
	}
}

func (v *Version) sweep() {
	e, members := v.ejections, v.members()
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
		e.timer = v.manager.loop.AfterFunc(e.config.Interval, v.sweep)
	} else {
		e.sweeping.Store(false)
	}
	for i, h := range hosts {
		if h.ejected() != wasOut[i] {
			v.ejectionChanged(h)
		}
	}
}

func (v *Version) ejectionChanged(h *Host) {
	message := "host returned from ejection"
	if h.ejected() {
		message = "host ejected"
		v.shun(h)
	}
	v.manager.options.Logger.Info(message, "cluster", v.name, "host", h.Addr().String())
	v.healthChanged()
}

// readmit ends a host's ejection, and reports whether there was one.
func (v *Version) readmit(h *Host) bool {
	return h.ejected() && v.ejections.detector.Return(&h.usage().outlier, time.Now())
}
