package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

// tally counts picks and their Dones, for one addition each. The active and the total requests follow from the two.
type tally struct{ picks, dones atomic.Uint64 }

func (t *tally) awaitingDone() int64 {
	dones := t.dones.Load() // first, so that a race cannot make the difference negative
	return max(0, int64(t.picks.Load()-dones))
}

// countDone reports false for a Done that has no pick.
func (t *tally) countDone() bool {
	if t.dones.Add(1) > t.picks.Load() { // or the host would look less busy than it is, for good
		t.picks.Add(1)
		return false
	}
	return true
}

// A host's traffic is looked at after every so many picks, not counting those that were carried. It gets lanes once so many looks
// in a row each came soon after the one before, which takes 5,000 picks a second, and on another processor.
const (
	lookEvery     = 256
	lookWithin    = 50 * time.Millisecond
	crowdedStreak = 3
)

const (
	// laneCount is no power of two, with which a processor's lanes of all hosts would compete for a few sets of its cache.
	laneCount = 18
	// laneStep visits every lane, and keeps the first processors from neighbouring lines, which a core may fetch together.
	laneStep = 7
)

// lanes are further tallies of a host that several processors pick all the time, each in a cache line of its own. Moving one
// tally between the cores would cost several times the rest of a pick.
type lanes [laneCount]struct {
	tally
	_ [48]byte
}

// lane is 1 more than a place in [lanes]. 0 stands for the host's own tally.
type lane uint32

// crowding is what the looks at a host's traffic have found. Looks that overlap can only spoil the estimate.
type crowding struct {
	lanes     atomic.Pointer[lanes] // once there, they stay
	lastPicks atomic.Uint64
	lastLook  atomic.Int64 // a time.Duration since the manager was made
	lastLane  atomic.Uint32
	streak    atomic.Uint32
}

// processors deals out the lanes of a manager's hosts.
type processors struct {
	held  sync.Pool // of *lane; a pool is the one thing in Go that stays with a processor
	dealt atomic.Uint32
}

// lane returns that of the caller's processor. Processors may share one.
func (p *processors) lane() lane {
	own, ok := p.held.Get().(*lane)
	if !ok {
		own = new(lane(p.dealt.Add(laneStep)%laneCount + 1))
	}
	p.held.Put(own)
	return *own
}

// look takes note that a pick has brought the host's own tally to picks, and reports whether the host has lanes.
func (c *crowding) look(picks uint64, m *Manager) bool {
	if c.lanes.Load() != nil {
		return true
	}
	if c.lastPicks.Swap(picks) == picks { // a carried pick steps back, so the next comes to the same count
		return false
	}
	var l lane // slow hosts keep off the pool, which allocates after each collection
	if now := time.Since(m.made); now-time.Duration(c.lastLook.Swap(int64(now))) < lookWithin {
		l = m.processors.lane()
	}
	if moved := c.lastLane.Swap(uint32(l)) != uint32(l); l == 0 || !moved {
		c.streak.Store(0)
		return false
	}
	if c.streak.Add(1) < crowdedStreak {
		return false
	}
	ensure(&c.lanes, zero[lanes])
	return true
}

// lanes is nil for most hosts.
func (h *Host) lanes() *lanes {
	if u := h.used.Load(); u != nil {
		return u.crowding.lanes.Load()
	}
	return nil
}

// awaitingDone returns the number of picks that have not ended, less those that are carried.
func (h *Host) awaitingDone() int64 { return h.own.awaitingDone() + h.lanes().awaitingDone() }

func (all *lanes) awaitingDone() (n int64) {
	if all != nil {
		for i := range all {
			n += all[i].awaitingDone()
		}
	}
	return n
}

// dones returns the number of picks that ended with Done.
func (h *Host) dones() uint64 {
	n := h.own.dones.Load()
	if all := h.lanes(); all != nil {
		for i := range all {
			n += all[i].dones.Load()
		}
	}
	return n
}

// countInLane counts a pick of h, if that has lanes. Otherwise it returns 0.
func (s *shortcut) countInLane(h *Host) lane {
	all := h.lanes()
	if all == nil {
		return 0
	}
	l := s.version.manager.processors.lane()
	all[l-1].picks.Add(1)
	return l
}

// look follows every so many picks in the own tally of h.
func (s *shortcut) look(h *Host, picks uint64) {
	if !s.readsLoad && h.usage().crowding.look(picks, s.version.manager) {
		s.crowded.Store(true)
	}
}

// tally returns the one that counts the pick. Its end counts there too, on whichever processor it comes.
func (p Pick) tally() *tally {
	if p.place.lane == 0 {
		return &p.host.own
	}
	return &p.host.lanes()[p.place.lane-1].tally
}
