package warm

import (
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// Follower is a [Driver] whose rejected versions go on asking for the resources that they name.
type Follower[V any] interface {
	// Follow declares on c, with [Feed.Want], what a rejected version names, and returns the phase that it would have had.
	// The version has been discarded. Nothing waits for c, which lasts until the name's next version comes.
	Follow(c *Candidate, rejected V) initmgr.Phase
}

// Follow subscribes to the resources that declare asks for with [Feed.Want], until stop is called. Nothing waits for them,
// and a value that such a user refuses is not NACKed for that.
func (e *Env) Follow(declare func(*Candidate)) (stop func()) {
	return e.FollowFrom(initmgr.Listeners, declare)
}

// FollowFrom is [Env.Follow] for resources that start-up asks for in another phase than that of listeners.
func (e *Env) FollowFrom(phase initmgr.Phase, declare func(*Candidate)) (stop func()) {
	c := e.newFollower()
	declare(c)
	e.beginFollower(c, phase)
	return c.close
}

func (e *Env) newFollower() *Candidate { return &Candidate{env: e, warm: true, follower: true} }

// beginFollower starts c's subscriptions when those of its phase start, so that it does not disturb their order.
func (e *Env) beginFollower(c *Candidate, phase initmgr.Phase) {
	if !e.init.Opened(phase) {
		e.early[c] = phase
		return
	}
	delete(e.early, c)
	now := time.Now()
	for _, n := range c.needs {
		n.begin(now)
	}
}
