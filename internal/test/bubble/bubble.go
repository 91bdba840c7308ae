// Package bubble starts [synctest] bubbles in a way that Go 1.26's race detector survives.
//
// The runtime runs a bubble's timer that is already due on the thread that sets or reads it, and gives all timers of a
// bubble one race detector context. Two threads that use that context at once corrupt it, and the process dies with a
// SIGSEGV or a failed ThreadSanitizer check (https://go.dev/issue/78156). Such timers cannot be avoided: net/http and
// gRPC interrupt reads with deadlines in the past. So under the race detector bubbles get a single processor.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var (
	mu      sync.Mutex
	running int // bubbles, of parallel tests
	procs   int // GOMAXPROCS before the first of them
)

// Test is [synctest.Test]. With the race detector, the whole process has one processor until it returns. Races are
// still found, since the detector looks for missing synchronisation, not for accesses that overlap in time.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if race {
		enter()
		defer leave()
	}
	synctest.Test(t, f) //nolint:forbidigo // the one call that all others go through
}

func enter() {
	mu.Lock()
	defer mu.Unlock()
	running++
	if running == 1 {
		procs = runtime.GOMAXPROCS(1)
	}
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	running--
	if running == 0 {
		runtime.GOMAXPROCS(procs)
	}
}
