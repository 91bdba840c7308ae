package upstream

import (
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

var trips = sync.Pool{New: func() any { return new(trip) }}

// Recycle implements [httpio.Recycler]. The watcher of a context may still be running, and OnAttempt may have queued
// an attempt with its request.
func (x *trip) Recycle() bool {
	if x.abandon != nil || x.pick.version.manager.options.OnAttempt != nil || !httpio.Recycle(x.body) {
		return false
	}
	*x = trip{}
	trips.Put(x)
	return true
}
