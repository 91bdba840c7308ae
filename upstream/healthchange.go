package upstream

import (
	"slices"
	"time"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// healthChange stands in for [Host.Since] in a dormant set. It is a list with one entry for each assignment that was the last
// to change some endpoint's health, and so nil for most clusters. It never changes once it is made.
type healthChange struct {
	at        time.Time
	endpoints uint64 // a bit for each place in the present assignment, which has at most maxDormant
	next      *healthChange
}

// timeOf is zero for an endpoint that has been healthy since it was listed.
func (c *healthChange) timeOf(place int) time.Time {
	for ; c != nil; c = c.next {
		if c.endpoints&(1<<place) != 0 {
			return c.at
		}
	}
	return time.Time{}
}

// carry turns the list of the old assignment, which may be nil, into that of the one that replaces it now.
func (c *healthChange) carry(old, a *assignment.Assignment) (list *healthChange) {
	if c == nil && allListedHealthy(a) { // any other endpoint of the old one would be on the list
		return nil
	}
	before := make([]*assignment.Endpoint, 0, maxDormant)
	if old != nil {
		for _, e := range old.All() {
			before = append(before, e)
		}
	}
	now, place := time.Now(), 0
	for _, e := range a.All() {
		switch i := slices.IndexFunc(before, func(was *assignment.Endpoint) bool { return was.Address == e.Address }); {
		case i < 0 && listedHealth(e) == lb.Healthy:
		case i < 0, listedHealth(before[i]) != listedHealth(e):
			list = list.with(place, now)
		case !c.timeOf(i).IsZero():
			list = list.with(place, c.timeOf(i))
		}
		place++
	}
	return list
}

// with adds an endpoint to a list that is still being made.
func (c *healthChange) with(place int, at time.Time) *healthChange {
	for entry := c; entry != nil; entry = entry.next {
		if entry.at.Equal(at) {
			entry.endpoints |= 1 << place
			return c
		}
	}
	return &healthChange{at, 1 << place, c}
}
