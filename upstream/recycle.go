package upstream

import (
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

var trips = sync.Pool{New: func() any { return new(trip) }}

// Recycle implements [httpio.Recycler]. The watcher of a context may still be running, and OnAttempt may have queued
// an attempt with its request. The program's own policies and cluster types see requests, and promise nothing.
func (x *trip) Recycle() bool {
	if x.abandon != nil {
		return false
	}
	o := &x.pick.version.manager.options
	if o.OnAttempt != nil || len(o.Extensions.Policies)+len(o.Extensions.Discovery) > 0 || !httpio.Recycle(x.body) {
		return false
	}
	*x = trip{}
	trips.Put(x)
	return true
}
