package upstream

import (
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// Recycle implements [httpio.Recycler]. The watcher of a context may still be running, and OnAttempt may have queued
// an attempt with its request.
func (x *exchange) Recycle() bool {
	if x.abandon != nil || x.pick.version.manager.options.OnAttempt != nil || !httpio.Recycle(x.body) {
		return false
	}
	*x = exchange{}
	exchanges.Put(x)
	return true
}
