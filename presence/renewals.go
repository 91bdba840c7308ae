package presence

import (
	"maps"
	"time"
)

// How a lease is spent, in percent. News of an imported node passes a zone's
// store, its exporter, the importer and the global store, and either instance can
// die with it. So the steps share one lease, and none has a whole one.
const (
	// transitShare is for what is on its way when its process dies.
	transitShare = 10
	// exportShare is the oldest renewal on which a zone reports a node online.
	exportShare = 35
	// linkShare is that renewal's age when the importer takes the zone for silent.
	linkShare = 50
	// importShare is the oldest renewal of the importer on which its nodes are believed.
	importShare = 100 - linkShare - transitShare
)

// defaultLease bounds a silent zone where the store has no lease. It is also the
// least that zones share out, since less is too little to see a renewal in.
const defaultLease = 10 * time.Second

// zoneShare is a part of the bound on imported nodes.
func zoneShare(lease time.Duration, percent int) time.Duration {
	return max(lease, defaultLease) / 100 * time.Duration(percent)
}

// renewals says when each session's process last showed that it ran. It is immutable.
type renewals struct {
	at    map[string]time.Time // see Update.Renewed
	lease time.Duration        // zero if sessions cannot lapse
}

// doubt returns sessions, with those doubted whose lease could end before expires.
func (r renewals) doubt(sessions sessionSet, expires time.Time) sessionSet {
	sessions = maps.Clone(sessions)
	for id, liveness := range sessions {
		if r.lease > 0 && r.at[id].Add(r.lease/100*(100-transitShare)).Before(expires) {
			sessions[id] = min(liveness, doubted)
		}
	}
	return sessions
}

// within reports whether a session's renewal is younger than a zoneShare.
func (r renewals) within(session string, percent int, now time.Time) bool {
	return r.lease == 0 || now.Before(r.at[session].Add(zoneShare(r.lease, percent)))
}

// exportAge is the age in percent, rounded up, of the oldest renewal that is
// within exportShare.
func (r renewals) exportAge(now time.Time) (percent int) {
	for id, at := range r.at {
		if r.within(id, exportShare, now) {
			percent = max(percent, int(now.Sub(at)/zoneShare(r.lease, 1))+1)
		}
	}
	return min(percent, exportShare)
}

// nextLapse returns when a session next leaves importShare, if that is before
// limit, and else limit.
func (r renewals) nextLapse(now, limit time.Time) time.Time {
	for _, at := range r.at {
		if lapse := at.Add(zoneShare(r.lease, importShare)); lapse.After(now) && lapse.Before(limit) {
			limit = lapse
		}
	}
	return limit
}

// revives reports whether a session is within importShare that in old is not.
func (r renewals) revives(old renewals, now time.Time) bool {
	for id := range r.at {
		if r.within(id, importShare, now) && !old.within(id, importShare, now) {
			return true
		}
	}
	return false
}
