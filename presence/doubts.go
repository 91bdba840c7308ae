package presence

import "time"

// gracesPerLease sets the grace: how long a steady store must go without a word
// from the owner of an ended session. It is short enough that a dead instance's
// nodes are Offline within one lease, and longer than the gap between updates.
const gracesPerLease = 5

// doubts decides when a session that has ended is taken for a dead process. An
// owner that still runs sees the end too, and registers its streams again.
type doubts struct {
	since      map[string]time.Time // for each doubted session, when its grace began
	fault      time.Time            // when the store last failed, stalled or was unsteady
	lastUpdate time.Time
}

// judge returns the sessions as they stand after u, which turns the entries in
// stored into those in changes. Only an update ends a doubt, never a timer.
func (d *doubts) judge(u Update, before sessionSet, stored, changes map[string]*entry) sessionSet {
	sessions := sessionSet{}
	for _, id := range u.Sessions {
		sessions[id] = alive
	}
	if u.Lease == 0 {
		return sessions
	}
	now, grace := time.Now(), u.Lease/gracesPerLease
	if u.Unsteady || !d.lastUpdate.IsZero() && now.Sub(d.lastUpdate) > grace {
		d.fault = now
	}
	d.lastUpdate = now

	for id, liveness := range before {
		if liveness == alive && sessions[id] != alive {
			d.since[id] = now
		}
	}
	for key, e := range changes {
		if e == nil {
			continue
		}
		if e.claimsOpen() && sessions[e.Session] != alive {
			d.since[e.Session] = now // it ended before this process could see it
		}
		if old := stored[key]; old != nil && old.Session != e.Session && before[old.Session] == doubted {
			d.since[old.Session] = now // its owner is at work, and may have many streams to go
		}
	}
	steady := d.fault.IsZero() || now.Sub(d.fault) >= u.Lease
	for id, since := range d.since {
		if sessions[id] == alive || steady && now.Sub(since) >= grace {
			delete(d.since, id)
		} else {
			sessions[id] = doubted
		}
	}
	return sessions
}
